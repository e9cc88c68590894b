"""Builds requests to a tenant's systems, from templates in which values stay data."""

from collections.abc import Mapping
from functools import partial
from urllib.parse import quote, urlencode

from pydantic_core import to_json

from remit_contracts.http_types import append_path, append_query, list_query_parameters
from remit_contracts.systems import System
from remit_contracts.tools import Call, HttpRequest, Style
from remit_contracts.types import Json
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTool
from remit_rules.connectors.messages import McpTool, OutboundRequest
from remit_rules.connectors.styles import iterate_bracketed_fields, join_items, list_styled_fields
from remit_rules.multipliers import has_wrong_factor
from remit_rules.query_escaping import Escaping
from remit_rules.templates import (
    TemplateRenderError,
    get_by_path,
    is_explicit_null,
    iterate_placeholders,
    match_whole_placeholder,
    render_path,
    render_query,
    render_string,
    render_template,
)

TemplateContext = Mapping[str, Json]

FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"


def build_template_context(action: Action) -> dict[str, Json]:
    """Return the values that a tool's templates can name."""
    mandate = action.mandate
    return {
        "action": action.id,
        "tenant": action.tenant,
        "task": mandate.task,
        "subject": mandate.subject.id,
        "agent": mandate.agent,
        "purpose": mandate.purpose,
        "params": action.params,
    }


def _drop_absent_entries(templates: Mapping[str, str], context: TemplateContext) -> dict[str, str]:
    """Omit each entry that is a single placeholder whose value is absent."""
    entries = {}
    for name, template in templates.items():
        placeholder = match_whole_placeholder(template)
        if not placeholder or get_by_path(context, placeholder) is not None:
            entries[name] = template
    return entries


def _find_style(request: HttpRequest, value_template: Json) -> Style | None:
    """Return the style of the parameter that is the whole of `value_template`, if it has one."""
    if not request.styles or not isinstance(value_template, str):
        return None
    root, _, name = (match_whole_placeholder(value_template) or "").partition(".")
    return request.styles.get(name) if root == "params" else None


def _encode_styled_path_values(request: HttpRequest, context: TemplateContext) -> dict[str, str]:
    texts = {}
    for name, style in request.styles.items():
        placeholder = f"params.{name}"
        value = get_by_path(context, placeholder)
        if value is not None and placeholder in iterate_placeholders(request.path):
            texts[placeholder] = join_items(name, value, style, partial(quote, safe=""))
    return texts


def build_url(
    system: System, request: HttpRequest, context: TemplateContext, escaping: Escaping
) -> str:
    """Render a URL. Raise `TemplateRenderError` if a value would lead to another path."""
    path = request.path or "/"
    styled_texts = _encode_styled_path_values(request, context)
    rendered_path = render_path(path, context, escaping, styled_texts)
    if system.url is None:
        raise TemplateRenderError("the system has no url")
    has_dot_segment = any(segment in (".", "..") for segment in rendered_path.split("/"))
    has_empty_segment = rendered_path.count("//") > path.count("//") or (
        rendered_path.endswith("/") and not path.endswith("/")
    )
    if has_dot_segment or has_empty_segment:
        raise TemplateRenderError("a value would change which path is called")
    parameters = []
    for name, template in _drop_absent_entries(request.query, context).items():
        if style := _find_style(request, template):
            parameters += list_styled_fields(name, render_template(template, context), style)
        else:
            parameters.append((name, render_query(template, context, escaping)))
    if {name for name, _ in parameters} & {name for name, _ in list_query_parameters(system.url)}:
        raise TemplateRenderError("a query parameter is already set in the system's `url`")
    url = append_path(system.url, rendered_path)
    query_string = urlencode(parameters, quote_via=quote, safe="$")
    return append_query(url, query_string)


def _render_headers(template: HttpRequest, context: TemplateContext) -> dict[str, str]:
    headers = {}
    for name, header_template in _drop_absent_entries(template.headers, context).items():
        if style := _find_style(template, header_template):
            headers[name] = join_items(name, render_template(header_template, context), style)
        else:
            headers[name] = render_string(header_template, context)
    if not all(value.isprintable() for value in headers.values()):
        raise TemplateRenderError("a header cannot hold a control character")
    return headers


def _add_default_header(headers: dict[str, str], name: str, value: str) -> dict[str, str]:
    if name.lower() in map(str.lower, headers):
        return headers
    return {name: value} | headers


def _encode_form(call: Call, document: Json) -> bytes:
    if not (call.styles and isinstance(call.body, dict) and isinstance(document, dict)):
        return urlencode(list(iterate_bracketed_fields(document))).encode()
    fields: list[tuple[str, str]] = []
    for name, value in document.items():
        style = _find_style(call, call.body.get(name))
        if style and value is not None:
            fields += list_styled_fields(name, value, style)
        else:
            fields += iterate_bracketed_fields(value, name)
    return urlencode(fields).encode()


def build_request(
    system: System,
    template: HttpRequest,
    context: TemplateContext,
    constrained_placeholders: frozenset[str] = frozenset(),
) -> OutboundRequest:
    """Render `template` into a request that has no credential yet.

    `constrained_placeholders` may stand unquoted in a query expression with any value.
    """
    escaping = Escaping(system.quote_escape, constrained_placeholders)
    headers = _add_default_header(_render_headers(template, context), "Accept", "application/json")
    if template.mcp:
        arguments = render_template(template.arguments, context, escaping)
        tool = McpTool(template.mcp, system.mcp[template.mcp], arguments)
        return OutboundRequest("POST", system.url or "", headers, mcp=tool)

    url = build_url(system, template, context, escaping)
    if not isinstance(template, Call):
        return OutboundRequest("GET", url, headers)
    if template.body is None:
        return OutboundRequest(template.method, url, headers)
    document = render_template(template.body, context, escaping)
    if document is None and not is_explicit_null(template.body, context):
        return OutboundRequest(template.method, url, headers)
    if template.encoding == "form":
        content_type = FORM_CONTENT_TYPE
        body = _encode_form(template, document)
    else:
        content_type = "application/json"
        body = to_json(document)
    headers = _add_default_header(headers, "Content-Type", content_type)
    return OutboundRequest(template.method, url, headers, body)


def validate_currency_factor(tool: CompiledTool, call: Call, context: TemplateContext) -> None:
    """Raise `TemplateRenderError` if `call` scales an amount wrongly for its currency."""
    placeholder = tool.currency_placeholder
    currency = get_by_path(context, placeholder) if placeholder else None
    if currency is not None and has_wrong_factor(call, [currency]):
        raise TemplateRenderError(
            f"`times` is not the minor unit of ${placeholder}; use `$minor_units`"
        )
