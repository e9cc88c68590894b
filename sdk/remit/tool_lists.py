"""Replaces the names of `tool_lists` with their tools, in a tenant's settings and policies.

The result is what the tenant could have written in full, so no service knows about lists.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from remit.source_files import Location
from remit_contracts.cedar_tokens import list_tokens
from remit_contracts.suggestions import describe_choices
from remit_contracts.tool_lists import TOOL_LISTS_SETTING
from remit_contracts.types import TOOL_NAME, Json

# The settings that are lists of tools, and those that are mappings whose keys are tools.
_LIST_SETTINGS = (
    "limits.*.tools",
    "tools.*.history.*.tools",
    "tools.*.params.*.designated.created_by",
)
_MAPPING_SETTINGS = (
    "roles.*.tools",
    "roles.*.approves",
    "tasks.*.tools",
    "tools.*.params.*.designated.read_from",
)
_ACTION_PREFIX = ["Action", ":", ":"]


class ToolListError(NamedTuple):
    """An error at `location`, which for a policy is `policies`, its file's name and a line."""

    location: Location
    message: str


def _iterate_parents(
    value: Json, pattern: list[str], location: Location = ()
) -> Iterator[tuple[Location, dict[str, Json]]]:
    """Yield each mapping that has the last name of `pattern`, in which `*` is any name."""
    if not isinstance(value, dict):
        return
    head, *rest = pattern
    if not rest:
        if head in value:
            yield location, value
        return
    for name in value if head == "*" else value.keys() & {head}:
        yield from _iterate_parents(value[name], rest, (*location, name))


class ToolListExpander:
    """Expands the lists of one document, in place.

    Attributes:
        origins: For each entry that a list added to a mapping, the location of the list's name.
    """

    def __init__(self, document: dict[str, Json]) -> None:
        self.errors: list[ToolListError] = []
        self.origins: dict[Location, Location] = {}
        self._document = document
        self._tools_by_list: dict[str, list[str]] = {}

    def expand_lists(self) -> None:
        """Remove `tool_lists` from the document, and replace each use of a list."""
        if TOOL_LISTS_SETTING not in self._document:
            return
        self._read_definitions(self._document.pop(TOOL_LISTS_SETTING))
        for setting in (*_LIST_SETTINGS, *_MAPPING_SETTINGS):
            *_, key = pattern = setting.split(".")
            for location, parent in _iterate_parents(self._document, pattern):
                if setting in _LIST_SETTINGS:
                    parent[key] = self._expand_names(parent[key])
                elif isinstance(parent[key], dict):
                    parent[key] = self._expand_mapping(parent[key], (*location, key))
        policies = self._document["policies"]
        for file_name, source in policies.items():
            policies[file_name] = self._expand_policies(file_name, source)

    def _add_error(self, location: Location, message: str) -> None:
        self.errors.append(ToolListError(location, message))

    def _read_definitions(self, definitions: Json) -> None:
        tools = self._document.get("tools")
        tool_names = list(tools) if isinstance(tools, dict) else []
        if not isinstance(definitions, dict):
            self._add_error((TOOL_LISTS_SETTING,), "write each list as `name: [tool, tool]`")
            return
        for name, definition in definitions.items():
            location = (TOOL_LISTS_SETTING, name)
            if name in tool_names or not re.fullmatch(TOOL_NAME, name):
                self._add_error(location, "needs a name that a tool could have, and that none has")
                continue
            members = definition if isinstance(definition, list) else [definition]
            if not members:
                self._add_error(location, "is empty, so a rule that names it would match nothing")
            valid_names = [*tool_names, *self._tools_by_list]
            for member in members:
                if member not in valid_names:
                    choices = describe_choices(str(member), valid_names)
                    message = f"`{member}` is not among the tools and earlier lists: {choices}"
                    self._add_error(location, message)
            valid_members = [member for member in members if member in valid_names]
            # An invalid list stands for some tool, so that its uses cause no further errors.
            self._tools_by_list[name] = self._expand_names(valid_members) or tool_names[:1]

    def _expand_names(self, value: Json) -> Json:
        names = value if isinstance(value, list) else [value]
        are_strings = all(isinstance(name, str) for name in names)
        if not are_strings or self._tools_by_list.keys().isdisjoint(names):
            return value
        tool_names = [tool for name in names for tool in self._tools_by_list.get(name, [name])]
        return list(dict.fromkeys(tool_names))

    def _expand_mapping(self, mapping: dict[str, Json], location: Location) -> dict[str, Json]:
        """A tool's own entry replaces that of a list. Merging the two would widen a permission."""
        expanded: dict[str, Json] = {}
        for name, value in mapping.items():
            if name not in self._tools_by_list:
                expanded[name] = value
                continue
            for tool_name in self._tools_by_list[name]:
                if tool_name in mapping:
                    continue
                if expanded.setdefault(tool_name, value) != value:
                    other_name = self.origins[*location, tool_name][-1]
                    self._add_error(
                        (*location, name),
                        f"differs from `{other_name}`, and both have {tool_name}; "
                        "give that tool an entry of its own",
                    )
                self.origins.setdefault((*location, tool_name), (*location, name))
        return expanded

    def _expand_policies(self, file_name: str, source: str) -> str:
        """Expand `Action::"list"` after `in` and within a set, keeping every line number."""
        tokens = list_tokens(source)
        # The padding stands for the start and the end of the file.
        texts = [*(token.group() for token in tokens), "", "", "", ""]
        parts = []
        offset = 0
        for index, token in enumerate(tokens):
            name = token.group()[1:-1] if token.group().startswith('"') else ""
            if name not in self._tools_by_list or texts[index - 3 : index] != _ACTION_PREFIX:
                continue
            start = tokens[index - 3].start()
            previous_text = texts[index - 4]
            actions = [f'Action::"{tool_name}"' for tool_name in self._tools_by_list[name]]
            if previous_text == "in":
                replacement = f"[{', '.join(actions)}]"
            elif previous_text in ("[", ",") and texts[index + 1] in ("]", ","):
                replacement = ", ".join(actions)
            else:
                line = source.count("\n", 0, start) + 1
                message = f'`{name}` is a list of tools; write `action in Action::"{name}"`'
                self._add_error(("policies", file_name, line), message)
                replacement = "".join(actions[:1])
            parts += [
                source[offset:start],
                replacement,
                "\n" * source.count("\n", start, token.end()),
            ]
            offset = token.end()
        return "".join(parts) + source[offset:]
