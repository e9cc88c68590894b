"""Loads an OpenAPI document, together with the files that it refers to."""

import json
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode

from remit import RemitError
from remit_cli.options import read_input_file
from remit_cli.scaffold.references import UNRESOLVED_KEYWORD, find_reference_target
from remit_cli.scaffold.upstream import build_auth_headers, is_http_url
from remit_contracts import limits
from remit_contracts.types import Json

# The key of the document under which the other files are placed.
_FILES_KEY = "x-remit-files"
_FETCH_TIMEOUT_S = 60


class _JsonConstructor(SafeConstructor):
    """Reads a date or a key as text, since OpenAPI's YAML has only the types of JSON."""

    def construct_mapping(self, node: MappingNode, deep: bool = False) -> Json:
        self.flatten_mapping(node)
        for key_node, _ in node.value:
            key_node.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_JsonConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _fetch_content(url: str, token: str | None) -> bytes:
    content = bytearray()
    headers = build_auth_headers(token)
    with httpx.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=_FETCH_TIMEOUT_S
    ) as response:
        for chunk in response.raise_for_status().iter_bytes():
            content += chunk
            if len(content) > limits.IMPORT_BYTES:
                raise RemitError(f"{url}: a document may have at most {limits.IMPORT_BYTES} bytes")
    return bytes(content)


def _parse_content(content: bytes, source: str) -> Json:
    try:
        text = content.decode("utf-8-sig")
        if text.lstrip().startswith("{"):
            return json.loads(text)
        reader = YAML(typ="safe")
        reader.Constructor = _JsonConstructor
        return reader.load(text)
    except UnicodeError:
        raise RemitError(f"{source}: this is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, YAMLError, RecursionError) as error:
        detail = " ".join(str(error).split())
        raise RemitError(f"{source}: this is neither valid JSON nor valid YAML: {detail}") from None


class _Bundler:
    """Makes every `$ref` local to `document`, or marks it with the reason why it has no target.

    `root_file` is None for a document that came from a URL.
    """

    def __init__(self, document: dict[str, Json], root_file: Path | None) -> None:
        self._document = document
        self._root_file = root_file
        self._files: list[Json] = []
        self._pointers_by_file = {root_file: "#"}
        self._pending: list[tuple[Json, Path | None]] = [(document, root_file)]

    def bundle_files(self) -> None:
        self._document[_FILES_KEY] = self._files
        # YAML aliases can repeat a node any number of times.
        visited_ids = set()
        while self._pending:
            node, file = self._pending.pop()
            if not isinstance(node, dict | list) or id(node) in visited_ids:
                continue
            visited_ids.add(id(node))
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                self._localize_reference(node, file)
            children = node.values() if isinstance(node, dict) else node
            self._pending += [(child, file) for child in children if child is not self._files]

    def _localize_reference(self, node: dict[str, Json], file: Path | None) -> None:
        reference = node["$ref"]
        location, _, pointer = reference.partition("#")
        try:
            target_file = self._load_file(location, file) if location else file
            node["$ref"] = self._pointers_by_file[target_file] + pointer
            if find_reference_target(node["$ref"], self._document) is None:
                raise RemitError("it has no target")
        except (RemitError, ValueError) as error:
            node[UNRESOLVED_KEYWORD] = f"cannot follow `$ref: {reference}`: {error}"

    def _load_file(self, location: str, referring_file: Path | None) -> Path:
        parts = urlsplit(location)
        if parts.scheme or parts.netloc or not referring_file or not self._root_file:
            raise RemitError("it is not fetched; save the files in one directory and refer to them")
        path = (referring_file.parent / unquote(location)).resolve()
        if path in self._pointers_by_file:
            return path
        # A document from elsewhere must not copy the user's other files into a tenant.
        if not path.is_relative_to(self._root_file.parent):
            raise RemitError("it is outside the document's directory")
        try:
            content = _parse_content(read_input_file(path), location)
        except OSError as error:
            raise RemitError(error.strerror or type(error).__name__) from None
        self._pointers_by_file[path] = f"#/{_FILES_KEY}/{len(self._files)}"
        self._files.append(content)
        self._pending.append((content, path))
        return path


def is_swagger_2(document: dict[str, Json]) -> bool:
    """Return whether `document` is in Swagger 2, as opposed to OpenAPI 3."""
    return str(document.get("swagger")).startswith("2")


def load_document(source: str, token: str | None) -> dict[str, Json]:
    """Read the document at `source`, a path or a URL. `token` is the bearer token for a URL."""
    root_file = None if is_http_url(source) else Path(source)
    try:
        content = read_input_file(root_file) if root_file else _fetch_content(source, token)
    except httpx.HTTPError as error:
        raise RemitError(f"could not fetch {source}: {str(error).splitlines()[0]}") from None
    document = _parse_content(content, source)
    if not (
        isinstance(document, dict)
        and (is_swagger_2(document) or str(document.get("openapi")).startswith("3"))
        and isinstance(document.get("paths"), dict)
    ):
        raise RemitError(f"{source}: this is not an OpenAPI 3 or Swagger 2 document with `paths`")
    _Bundler(document, root_file and root_file.resolve()).bundle_files()
    return document
