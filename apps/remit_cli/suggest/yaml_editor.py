"""Applies JSON merge patches to YAML text, and leaves every comment and all other text in place.

ruamel.yaml's round trip reformats the file, and loses the comments that follow a removed key.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events

from remit_cli.yaml_output import dump_yaml
from remit_contracts.types import Json

_COMMENT = re.compile(r"#.*")
# What can separate a value from its comma, and the comma with the spaces after it.
_FOLLOWING_COMMA = re.compile(r"((?:\s|#.*+)*+), *")
_INLINE_COMMA = re.compile(r", *+(?![#\n])")
# Words that YAML reads as another type are quoted.
_PLAIN_STRING = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)[A-Za-z][A-Za-z0-9_.-]*")


class WholeValue(NamedTuple):
    """In a patch, a value that is neither merged if it is a mapping nor a removal if it is None."""

    value: Json


@dataclass
class _Node:
    """A span of the text. A mapping's `children` are its keys and values, alternately."""

    event: Any
    start: int
    end: int
    children: list[_Node] = field(default_factory=list)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, events.MappingStartEvent)

    @cached_property
    def entries(self) -> dict[str, _Entry]:
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return {getattr(key.event, "value", ""): _Entry(key, value) for key, value in pairs}

    def iterate_nodes(self) -> Iterator[_Node]:
        yield self
        for child in self.children:
            yield from child.iterate_nodes()


class _Entry(NamedTuple):
    key: _Node
    value: _Node


class _Replacement(NamedTuple):
    start: int
    end: int
    text: str


def _parse_nodes(text: str) -> _Node:
    """Return the root. Composed nodes would not tell where an alias is."""
    stack = [_Node(None, 0, 0)]
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.NodeEvent):
            start = event.start_mark.index
            # A block scalar ends after its line breaks.
            node = _Node(event, start, start + len(text[start : event.end_mark.index].rstrip()))
            stack[-1].children.append(node)
            if isinstance(event, events.CollectionStartEvent):
                stack.append(node)
        elif isinstance(event, events.CollectionEndEvent):
            node = stack.pop()
            node.end = event.end_mark.index if node.event.flow_style else node.children[-1].end
    return stack[0].children[0]


def _format_flow(value: Json) -> str:
    if isinstance(value, WholeValue):
        return _format_flow(value.value)
    if isinstance(value, dict):
        return "{" + ", ".join(_format_entry(key, item) for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_flow, value))}]"
    if isinstance(value, str) and _PLAIN_STRING.fullmatch(value):
        return value
    # YAML has no surrogate pairs, so only characters that it may not hold are escaped.
    return "".join(
        character if character.isprintable() else f"\\U{ord(character):08x}"
        for character in json.dumps(value, ensure_ascii=False)
    )


def _format_entry(key: str, value: Json) -> str:
    return f"{_format_flow(key)}: {_format_flow(value)}"


def _format_block_lines(key: str, value: Json) -> list[str]:
    entry = {key: value.value if isinstance(value, WholeValue) else value}
    return dump_yaml(entry).rstrip("\n").split("\n")


def _merge_patches(target: dict[Any, Json], patch: dict[Any, Json]) -> None:
    for key, value in patch.items():
        if isinstance(value, dict):
            _merge_patches(target.setdefault(key, {}), value)
        else:
            target[key] = value


class YamlEditor:
    """Collects patches for `text`, and then renders them all at once.

    One editor must not both add keys to a mapping and remove keys from it. With
    `uses_block_style`, an entry that is added to a block mapping spans several lines.
    """

    def __init__(self, text: str, *, uses_block_style: bool = False) -> None:
        self._text = text
        self._uses_block_style = uses_block_style
        self._root = _parse_nodes(text)
        self._patch: dict[Any, Json] = {}

    def list_keys(self, path: Sequence[str | int]) -> list[str]:
        """Return the keys of the mapping at `path`, or none if it cannot be patched."""
        node = self._find_mapping(path)
        return list(node.entries) if node else []

    def can_patch(self, path: Sequence[str | int], patch: dict[str, Json]) -> bool:
        """Return whether the text spells out `path`, and no anchor shares what `patch` changes."""
        node = self._find_mapping(path)
        return node is not None and self._can_patch(node, patch)

    def add_patch(self, path: Sequence[str | int], patch: dict[str, Json]) -> bool:
        """Add a patch for the mapping at `path`, unless `can_patch` is false. Return which."""
        if not self.can_patch(path, patch):
            return False
        nested_patch: dict[Any, Json] = patch
        for key in reversed(path):
            nested_patch = {key: nested_patch}
        _merge_patches(self._patch, nested_patch)
        return True

    def render_text(self) -> str:
        """Return the text with every accepted patch applied."""
        parts = []
        offset = 0
        replacements = self._iterate_replacements(self._root, self._patch)
        # Insertions at one offset keep their order, in which the innermost is first.
        for start, end, text in sorted(replacements, key=lambda replacement: replacement[:2]):
            parts += [self._text[offset:start], text]
            offset = end
        return "".join([*parts, self._text[offset:]])

    def _is_exclusive(self, node: _Node) -> bool:
        return not node.event.anchor and not (node.is_mapping and "<<" in node.entries)

    def _find_mapping(self, path: Sequence[str | int]) -> _Node | None:
        node = self._root
        for key in path:
            if not self._is_exclusive(node):
                return None
            if node.is_mapping and key in node.entries:
                node = node.entries[str(key)].value
            elif not node.is_mapping and isinstance(key, int) and key < len(node.children):
                node = node.children[key]
            else:
                return None
        return node if node.is_mapping and self._is_exclusive(node) else None

    def _can_patch(self, node: _Node, patch: dict[str, Json]) -> bool:
        if not node.is_mapping or not self._is_exclusive(node):
            return False
        # A pair in a flow sequence, as in `[params: {}]`, has no braces to add an entry to.
        if node.event.flow_style and not self._text.startswith("{", node.start):
            return False
        entries = node.entries
        return all(
            self._can_change(entries[key], value) if key in entries else value is not None
            for key, value in patch.items()
        )

    def _can_change(self, entry: _Entry, value: Json) -> bool:
        if isinstance(value, dict):
            return self._can_patch(entry.value, value)
        return not any(
            node.event.anchor and not isinstance(node.event, events.AliasEvent)
            for node in (entry.key, *entry.value.iterate_nodes())
        )

    def _iterate_replacements(self, node: _Node, patch: dict[Any, Json]) -> Iterator[_Replacement]:
        if not node.is_mapping:
            for index, item_patch in patch.items():
                yield from self._iterate_replacements(node.children[index], item_patch)
            return
        entries = node.entries
        new_entries = []
        for key, value in patch.items():
            if key not in entries and self._uses_block_style and not node.event.flow_style:
                new_entries += _format_block_lines(key, value)
            elif key not in entries:
                new_entries.append(_format_entry(key, value))
            elif isinstance(value, dict):
                yield from self._iterate_replacements(entries[key].value, value)
            elif value is not None:
                yield self._replace_value(entries[key], value)
        removed_keys = [key for key, value in patch.items() if value is None]
        yield from (self._remove_entry(node, entries[key]) for key in removed_keys)
        kept_entries = [entry for key, entry in entries.items() if key not in removed_keys]
        if node.event.flow_style and removed_keys and kept_entries:
            last_end = kept_entries[-1].value.end
            if comma := _INLINE_COMMA.match(self._text, last_end):
                yield _Replacement(last_end, comma.end(), "")
        if new_entries:
            yield self._insert_entries(node, new_entries)

    def _get_indentation(self, node: _Node) -> str:
        return " " * int(node.event.start_mark.column)

    def _list_comments(self, entry: _Entry) -> list[str]:
        """Return the comments between the start of a key and the end of its value."""
        comments = []
        offset = entry.key.end
        for node in entry.value.iterate_nodes():
            if not isinstance(node.event, events.CollectionStartEvent):
                comments += _COMMENT.findall(self._text, offset, node.start)
                if getattr(node.event, "style", None) in ("|", ">"):
                    header = self._text[node.start : node.end].partition("\n")[0]
                    comments += _COMMENT.findall(header)
                offset = node.end
        return comments + _COMMENT.findall(self._text, offset, entry.value.end)

    def _replace_value(self, entry: _Entry, value: Json) -> _Replacement:
        indentation = self._get_indentation(entry.key) + "  "
        comments = "".join(f"{text}\n{indentation}" for text in self._list_comments(entry))
        return _Replacement(entry.key.end, entry.value.end, f": {comments}{_format_flow(value)}")

    def _remove_entry(self, mapping: _Node, entry: _Entry) -> _Replacement:
        text = self._text
        indentation = self._get_indentation(entry.key)
        comments = self._list_comments(entry)
        start = entry.key.start
        end = entry.value.end
        if mapping.event.flow_style and (comma := _FOLLOWING_COMMA.match(text, end)):
            comments += _COMMENT.findall(comma[1])
            end = comma.end()
        kept_text = "".join(f"{comment}\n{indentation}" for comment in comments)
        line_start = text.rfind("\n", 0, start) + 1
        rest_of_line = text[end:].partition("\n")[0]
        if text[line_start:start].strip():
            return _Replacement(start, end, kept_text and f" {kept_text}")
        if rest_of_line.strip():
            return _Replacement(
                start, end + len(rest_of_line) - len(rest_of_line.lstrip()), kept_text
            )
        # The line break after the entry stays, because an outer mapping may insert before it.
        kept_lines = "".join(f"\n{indentation}{comment}" for comment in comments)
        return _Replacement(max(line_start - 1, 0), end + len(rest_of_line), kept_lines)

    def _insert_entries(self, mapping: _Node, entries: list[str]) -> _Replacement:
        if not mapping.children:
            return _Replacement(mapping.start + 1, mapping.start + 1, ", ".join(entries))
        end = mapping.children[-1].end
        if mapping.event.flow_style:
            return _Replacement(end, end, "".join(f", {entry}" for entry in entries))
        indentation = self._get_indentation(mapping.children[0])
        end += len(self._text[end:].partition("\n")[0])
        return _Replacement(end, end, "".join(f"\n{indentation}{entry}" for entry in entries))
