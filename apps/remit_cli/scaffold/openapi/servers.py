"""Finds the base URL of each operation."""

from collections import Counter
from urllib.parse import urljoin

from pydantic import TypeAdapter, ValidationError

from remit import RemitError
from remit_cli.scaffold.openapi.operation import Operation
from remit_cli.scaffold.references import UnsupportedOperationError
from remit_cli.scaffold.upstream import is_http_url
from remit_contracts.http_types import Url
from remit_contracts.types import Json

_URL_ADAPTER: TypeAdapter[str] = TypeAdapter(Url)


def _is_usable_url(url: str) -> bool:
    try:
        _URL_ADAPTER.validate_python(url)
    except ValidationError:
        return False
    return "{" not in url


def _has_https_equivalent(url: str, urls: list[str]) -> bool:
    return url.startswith("http:") and url.replace("http:", "https:", 1) in urls


class ServerSelector:
    """Selects among the servers of a document that was read from `source`.

    Attributes:
        main_url: `override_url`, or the document's first server, or else its most common one.
    """

    def __init__(
        self,
        root_servers: list[Json],
        operations: list[Operation],
        source: str,
        override_url: str | None,
    ) -> None:
        self._source = source
        self._is_overridden = bool(override_url)
        self._root_urls = self._expand_urls(root_servers)
        url_counts = Counter(
            url for operation in operations for url in self._list_own_urls(operation)[:1]
        )
        default_urls = self._expand_urls([{"url": "/"}])
        common_urls = [url for url, _ in url_counts.most_common(1)]
        self._declared_url = (self._root_urls or common_urls or default_urls)[0]
        self._root_urls = self._root_urls or default_urls
        self.main_url = (override_url or self._declared_url).rstrip("/")
        if override_url and not _is_usable_url(self.main_url):
            raise RemitError("--url must be an HTTP or HTTPS URL without a user or a secret")
        if not _is_usable_url(self.main_url):
            raise RemitError(f"{source} does not declare the API's base URL; pass it with --url")
        if override_url and not root_servers:
            self._root_urls = [self._declared_url]

    def _expand_urls(self, servers: list[Json]) -> list[str]:
        """Return each server's URL, with the defaults of its variables. HTTPS is preferred."""
        urls = []
        for server in servers:
            url = str(server.get("url") or "/")
            for name, variable in (server.get("variables") or {}).items():
                # YAML reads an unquoted 1.10 as 1.1, which would be another URL.
                if isinstance(variable.get("default"), str | int):
                    url = url.replace(f"{{{name}}}", str(variable["default"]))
            if is_http_url(self._source):
                url = urljoin(self._source, url)
            urls.append(url.rstrip("/"))
        return [url for url in urls if not _has_https_equivalent(url, urls)]

    def _list_own_urls(self, operation: Operation) -> list[str]:
        return self._expand_urls(operation.definition["servers"])

    def select_url(self, operation: Operation) -> str:
        """Return `main_url` if that serves `operation`, and otherwise its own first server."""
        urls = self._list_own_urls(operation) or self._root_urls
        if self._declared_url in urls:
            return self.main_url
        # `--url` often names a test system, beside which no call may reach the real one.
        if self._is_overridden:
            raise UnsupportedOperationError(
                f"it has its own server, {urls[0] or '/'}, which --url does not replace"
            )
        if not _is_usable_url(urls[0]):
            raise UnsupportedOperationError("its server is not an absolute HTTP or HTTPS URL")
        return urls[0]
