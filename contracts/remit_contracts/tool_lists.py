"""The setting that names lists of tools. Only files have it: the SDK expands it as it reads."""

TOOL_LISTS_SETTING = "tool_lists"
TOOL_LISTS_SCHEMA = {
    "title": "Tool Lists",
    "description": "Lists of tools, whose names can stand wherever tools are listed.",
    "type": "object",
    "additionalProperties": {"type": ["array", "string"], "items": {"type": "string"}},
}
