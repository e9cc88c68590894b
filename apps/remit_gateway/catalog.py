"""A mandate's tools as MCP lists them: as tools, prompts and resources."""

from collections import Counter
from collections.abc import Iterable

import mcp_types
from pydantic import BaseModel, ValidationError

from remit_contracts import limits
from remit_contracts.api_schemas import ToolDescriptor
from remit_contracts.intents import AGAIN_ARGUMENT
from remit_contracts.tool_names import STATUS_TOOL_NAME, assign_portable_names
from remit_contracts.types import Json

NOTE_PROPERTY = "remit"
_NOTE_SCHEMA = {
    "type": "object",
    "description": "Present only if the call was a repeat, or an approver edited it.",
}
_STATUS_TOOL = mcp_types.Tool(
    name=STATUS_TOOL_NAME,
    description=(
        "Says how an earlier call stands that was not done at once, "
        "and gives its result when it is."
    ),
    input_schema={
        "type": "object",
        "properties": {
            "action": {"type": "string", "description": "The action that the earlier call named."},
            "wait": {
                "type": "number",
                "description": f"Seconds to wait for its end, up to {limits.WAIT_S}.",
            },
        },
        "required": ["action"],
    },
    annotations=mcp_types.ToolAnnotations(read_only_hint=True),
)


class Catalog:
    """What one caller can use. `tools` and `prompts` are keyed by the names that clients see."""

    def __init__(self, descriptors: list[ToolDescriptor]) -> None:
        tools = _select_descriptors(descriptors, "tools/call")
        portable_names = assign_portable_names(tool.name for tool in tools)
        self.tools = {portable_names[tool.name]: tool for tool in tools}
        self.prompts = _name_prompts(_select_descriptors(descriptors, "prompts/get"))
        self._readers = _select_descriptors(descriptors, "resources/read")
        listings = [descriptor.listing for descriptor in descriptors if descriptor.listing]
        self.instructions = "\n\n".join(filter(None, (item.instructions for item in listings)))

    def list_tools(self) -> list[mcp_types.Tool]:
        """Return the tools, followed by the gateway's own."""
        return [*(_build_tool(name, tool) for name, tool in self.tools.items()), _STATUS_TOOL]

    def list_prompts(self) -> list[mcp_types.Prompt]:
        """Return the prompts."""
        entries = [
            _get_entry(prompt) | {"name": name, "description": prompt.description or None}
            for name, prompt in self.prompts.items()
        ]
        return _parse_entries(mcp_types.Prompt, entries)

    def list_resources(self) -> list[mcp_types.Resource]:
        """Return the pinned resources of every server."""
        return [resource for reader in self._readers for resource in _list_resources(reader)]

    def list_resource_templates(self) -> list[mcp_types.ResourceTemplate]:
        """Return the pinned resource templates of every server."""
        return [template for reader in self._readers for template in _list_templates(reader)]

    def find_resource_reader(self, uri: str) -> ToolDescriptor | None:
        """Return the tool that reads `uri`, or None unless exactly one server is the best match.

        A tool's result can link to a resource that no list has, so the scheme alone also matches.
        """
        ranks = [_rank_reader(reader, uri) for reader in self._readers]
        if not ranks or ranks.count(max(ranks)) > 1:
            return None
        return self._readers[ranks.index(max(ranks))]


def get_output_schema(descriptor: ToolDescriptor) -> dict[str, Json] | None:
    """Return the listed output schema. That of a write also allows `NOTE_PROPERTY`."""
    schema: dict[str, Json] | None = _get_entry(descriptor).get("outputSchema")
    if schema and descriptor.kind != "read" and isinstance(schema.get("properties"), dict):
        return schema | {"properties": schema["properties"] | {NOTE_PROPERTY: _NOTE_SCHEMA}}
    return schema


def _get_entry(descriptor: ToolDescriptor) -> dict[str, Json]:
    return descriptor.listing.entry if descriptor.listing else {}


def _select_descriptors(descriptors: list[ToolDescriptor], method: str) -> list[ToolDescriptor]:
    return [
        descriptor
        for descriptor in descriptors
        if (descriptor.listing.method if descriptor.listing else "tools/call") == method
    ]


def _name_prompts(prompts: list[ToolDescriptor]) -> dict[str, ToolDescriptor]:
    """Name each prompt as its server does, or as the tenant does if that name is ambiguous."""
    server_names = {prompt.name: _get_entry(prompt).get("name", prompt.name) for prompt in prompts}
    name_counts = Counter([*server_names.values(), *server_names])
    prompts_by_name = {}
    for prompt in prompts:
        server_name = server_names[prompt.name]
        prompts_by_name[server_name if name_counts[server_name] == 1 else prompt.name] = prompt
    return prompts_by_name


def _parse_entries[T: BaseModel](entry_type: type[T], entries: Iterable[Json]) -> list[T]:
    """Parse `entries`. One that is not valid MCP is left out, so that clients accept the others."""
    parsed_entries = []
    for entry in entries:
        try:
            parsed_entries.append(entry_type.model_validate(entry))
        except ValidationError:
            continue
    return parsed_entries


def _build_tool(name: str, descriptor: ToolDescriptor) -> mcp_types.Tool:
    """Return the pinned entry if there is a valid one, and otherwise one from `params`."""
    entry = _get_entry(descriptor)
    input_schema = entry.get("inputSchema", descriptor.parameters) | {"type": "object"}
    again_schema = descriptor.parameters["properties"].get(AGAIN_ARGUMENT)
    properties = input_schema.get("properties", {})
    if again_schema and isinstance(properties, dict):
        input_schema["properties"] = properties | {AGAIN_ARGUMENT: again_schema}
    fields = {"name": name, "description": descriptor.description}
    schemas = {"inputSchema": input_schema, "outputSchema": get_output_schema(descriptor)}
    if entry and (tools := _parse_entries(mcp_types.Tool, [entry | fields | schemas])):
        return tools[0]
    hints = mcp_types.ToolAnnotations(
        read_only_hint=descriptor.kind == "read", idempotent_hint=True
    )
    return mcp_types.Tool(
        name=name,
        description=descriptor.description,
        input_schema=descriptor.parameters,
        annotations=hints,
    )


def _list_resources(reader: ToolDescriptor) -> list[mcp_types.Resource]:
    return _parse_entries(mcp_types.Resource, _get_entry(reader).get("resources", ()))


def _list_templates(reader: ToolDescriptor) -> list[mcp_types.ResourceTemplate]:
    entries = _get_entry(reader).get("resourceTemplates", ())
    return _parse_entries(mcp_types.ResourceTemplate, entries)


def _rank_reader(reader: ToolDescriptor, uri: str) -> tuple[bool, int, bool]:
    """Rank by a listed URI, then by the longest fixed start of a template, then by the scheme."""
    uris = [str(resource.uri) for resource in _list_resources(reader)]
    prefixes = [template.uri_template.partition("{")[0] for template in _list_templates(reader)]
    prefix_length = max((len(prefix) for prefix in prefixes if uri.startswith(prefix)), default=0)
    schemes = {text.partition(":")[0] for text in (*uris, *prefixes)}
    return uri in uris, prefix_length, uri.partition(":")[0] in schemes
