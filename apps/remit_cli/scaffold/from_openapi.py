"""Generates draft tools from the operations of an OpenAPI 3 or Swagger 2 document."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from remit import RemitError
from remit_cli.scaffold.json_schema import make_unique_name, sanitize_description
from remit_cli.scaffold.openapi import swagger_2
from remit_cli.scaffold.openapi.call_builder import CallBuilder
from remit_cli.scaffold.openapi.document import is_swagger_2, load_document
from remit_cli.scaffold.openapi.operation import Operation, read_operation
from remit_cli.scaffold.openapi.security import SecuritySelector
from remit_cli.scaffold.openapi.servers import ServerSelector
from remit_cli.scaffold.openapi.systems import Target, assign_systems
from remit_cli.scaffold.references import UnsupportedOperationError, follow_references
from remit_cli.scaffold.tenant_writer import SYSTEM_NAME, Draft
from remit_contracts.credentials import Credential
from remit_contracts.tools import Tool
from remit_contracts.types import Json, format_first_error
from remit_rules.request_validation import validate_request
from remit_rules.templates import get_by_path

_HTTP_METHODS = ("get", "post", "put", "patch", "delete")
_UNSUPPORTED_METHODS = ("head", "options", "trace", "query")
_IDEMPOTENT_METHODS = ("get", "put")
_TOOL_NAME_CHARACTERS = "A-Za-z0-9_.-"
# What reading a value of the wrong type raises.
_MALFORMED_ERRORS = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


def draft_tools_from_openapi(
    source: str, token: str | None, url: str | None, *, trust_read_only: bool = False
) -> Draft:
    """Draft a tool for each supported operation of a document.

    `source` is the document's path or URL, and `token` the bearer token to fetch it with. `url`
    overrides the base URL that the document declares. With `trust_read_only`, a GET is a read.
    """
    document = load_document(source, token)
    draft = Draft(None)
    operations = _read_operations(draft, document, source)
    try:
        if is_swagger_2(document):
            root_servers = swagger_2.convert_servers(document, source)
            schemes = swagger_2.convert_security_schemes(document)
        else:
            root_servers = document.get("servers") or []
            schemes = get_by_path(document, "components.securitySchemes") or {}
        servers = ServerSelector(root_servers, operations, source, url)
        security = SecuritySelector(schemes, operations, document, has_token=bool(token))
    except _MALFORMED_ERRORS:
        raise RemitError(f"{source}: its servers or its security are not valid OpenAPI") from None

    draft.url = servers.main_url
    targets_by_tool = {}
    for operation in operations:
        with _skip_unsupported(draft, operation.label):
            target = Target(servers.select_url(operation), security.select_requirement(operation))
            builder = CallBuilder(operation, document, security)
            _check_settings(builder, target)
            name = _add_tool(draft, operation, builder, trust_read_only=trust_read_only)
            targets_by_tool[name] = target
    assign_systems(draft, servers.main_url, targets_by_tool)
    return draft


@contextmanager
def _skip_unsupported(draft: Draft, label: str) -> Iterator[None]:
    """Record in `draft` why the block could not draft the operation or the path `label`."""
    try:
        yield
    except UnsupportedOperationError as error:
        draft.skipped_operations.append(f"{label}: {error}")
    except ValidationError as error:
        draft.skipped_operations.append(f"{label}: {format_first_error(error)}")
    except _MALFORMED_ERRORS:
        draft.skipped_operations.append(f"{label}: it is not valid OpenAPI")


def _read_operations(draft: Draft, document: dict[str, Json], source: str) -> list[Operation]:
    operations = []
    for path, declaration in document["paths"].items():
        path_item: dict[str, Json] = {}
        if not str(path).startswith("x-"):
            with _skip_unsupported(draft, path):
                path_item = follow_references(declaration, document)
        for method in (*_HTTP_METHODS, *_UNSUPPORTED_METHODS):
            if method not in path_item:
                continue
            with _skip_unsupported(draft, f"{method.upper()} {path}"):
                if method in _UNSUPPORTED_METHODS:
                    raise UnsupportedOperationError("a tool cannot have this method")
                operation = read_operation(method, path, path_item, document)
                if is_swagger_2(document):
                    operation = swagger_2.convert_operation(operation, document, source)
                operations.append(operation)
        for method in path_item.get("additionalOperations") or ():
            draft.skipped_operations.append(f"{method} {path}: a tool cannot have this method")
    return operations


def _check_settings(builder: CallBuilder, target: Target) -> None:
    """Raise for settings that a tenant cannot have, which would keep the rest from applying."""
    for scheme in target.requirement:
        Credential.model_validate({scheme.setting: scheme.build_value(SYSTEM_NAME)})
    tool = Tool.model_validate(
        {"kind": "write", "system": SYSTEM_NAME, "params": builder.params, "call": builder.call}
    )
    for problem in validate_request(tool, tool.call) if tool.call else ():
        location = ".".join(map(str, ("call", *problem.location)))
        raise UnsupportedOperationError(f"{location} {problem.message}")


def _add_tool(
    draft: Draft, operation: Operation, builder: CallBuilder, *, trust_read_only: bool
) -> str:
    """Add the operation's tool to `draft`, and return its name."""
    definition = operation.definition
    operation_name = unicodedata.normalize("NFKC", str(definition.get("operationId") or ""))
    if not re.search("[A-Za-z]", operation_name):
        operation_name = operation.method + operation.path
    name = make_unique_name(operation_name, draft.tools, _TOOL_NAME_CHARACTERS)
    description = sanitize_description(definition.get("summary") or definition.get("description"))
    is_read = trust_read_only and operation.method == "get"
    is_idempotent = operation.method in _IDEMPOTENT_METHODS and not is_read
    draft.add_tool(name, description, builder.params, builder.call, is_idempotent=is_idempotent)
    if is_read:
        draft.tools[name]["kind"] = "read"
    for omission in builder.omissions:
        draft.skipped_operations.append(f"{omission} of {operation.label}")
    return name
