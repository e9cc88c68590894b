"""Reads a YAML or JSON file into data, and finds the line of any value for error messages."""

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, NoReturn, override

lazy from ruamel.yaml import YAML
lazy from ruamel.yaml.error import YAMLError
lazy from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from remit.errors import RemitError
from remit_contracts import limits
from remit_contracts.types import Json

# A path into a document: mapping keys and list indexes.
Location = tuple[str | int, ...]
_PLAIN_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,14})")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,39})(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
_JSON_PUNCTUATION = re.compile(r"[\s,:]*")
_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
_VARIABLE_TAG = "!env"
_MAX_NODE_COUNT = 200_000
_MAX_DATA_NODE_COUNT = 2_000_000
_INVISIBLE_CHARACTER_NAMES = {
    "\u00a0": "a no-break space",
    "\u200b": "a zero-width space",
    "\ufeff": "a byte-order mark",
}
_MAX_REPORTED_DEPTH = 4
_CURLY_QUOTES = "\u201c\u201d\u2018\u2019"
_HINTS_BY_PATTERN = {
    "(?m)^```": "; remove the Markdown fence around the text",
    r"(?m)^[ \t]*(//|/\*)": "; JSON has no comments, and those of YAML start with `#`",
    f"[{_CURLY_QUOTES}]": "; use straight quotes, not curly ones",
}


class SourceError(NamedTuple):
    """An error in a file. `line` counts from 1, and is None if the file cannot be read."""

    file: Path
    line: int | None
    location: Location
    message: str

    @override
    def __str__(self) -> str:
        position = f"{self.file}:{self.line}" if self.line else str(self.file)
        dotted_path = ".".join(map(str, self.location))
        return ": ".join(filter(None, (position, dotted_path, self.message)))


def drop_consequences(
    errors: Iterable[SourceError], read_errors: Sequence[SourceError]
) -> list[SourceError]:
    """Return those of `errors` that are not about a value which one of `read_errors` covers."""
    misread_locations = {error.location for error in read_errors if error.location}
    return [
        error
        for error in errors
        if misread_locations.isdisjoint(
            error.location[: length + 1] for length in range(len(error.location))
        )
    ]


class UnreadableFileError(RemitError):
    """A file has an error after which nothing more can be read from it."""

    def __init__(self, error: SourceError) -> None:
        super().__init__(str(error))
        self.error = error


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of a UTF-8 file, or raise `UnreadableFileError`."""
    try:
        if path.stat().st_size <= max_bytes:
            return path.read_text("utf-8-sig")
        problem = f"this file may take at most {max_bytes} bytes"
    except UnicodeError:
        problem = "this is not UTF-8 text; save it as UTF-8"
    except OSError as error:
        problem = str(error.strerror)
    raise UnreadableFileError(SourceError(path, None, (), problem))


class SourceFile(ABC):
    """A file's `document`, and the `errors` in it that did not prevent reading the rest."""

    document: Json

    def __init__(self, path: Path) -> None:
        self.path = path
        self.errors: list[SourceError] = []

    @abstractmethod
    def _get_line(self, location: Location) -> int | None:
        """Return the line of the value at `location`, or None. Its parent must exist."""

    def find_line(self, location: Sequence[str | int]) -> int:
        """Return the line of the value at `location`, or of the nearest value that contains it."""
        # Parts that the file does not have are skipped. For example, a location can name the first
        # item of a list that the file writes as a single bare item.
        nearest: Location = ()
        for part in location:
            if self._get_line((*nearest, part)):
                nearest = (*nearest, part)
        return self._get_line(nearest) or 1

    def build_error(self, location: Sequence[str | int], message: str) -> SourceError:
        """Return an error in the value at `location`."""
        return SourceError(self.path, self.find_line(location), tuple(location), message)

    def add_error(self, location: Sequence[str | int], message: str) -> None:
        """Append an error in the value at `location` to `errors`."""
        self.errors.append(self.build_error(location, message))

    def _abort(self, line: int | None, message: str, location: Location = ()) -> NoReturn:
        raise UnreadableFileError(SourceError(self.path, line, location, message)) from None


def _find_syntax_hint(text: str, line: int) -> str:
    """Return a clause about a cause that is hard to see in `line` or the one before it."""
    if not text.strip():
        return "; the file is empty"
    nearby_text = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    for character, name in _INVISIBLE_CHARACTER_NAMES.items():
        if character in nearby_text:
            return f"; this line or the one before it has {name}"
    hints = (hint for pattern, hint in _HINTS_BY_PATTERN.items() if re.search(pattern, nearby_text))
    return next(hints, "")


def _is_comma_between_digits(before: Node, after: Node) -> bool:
    """Return whether two scalars are separated only by a comma that has a digit on each side."""
    is_adjacent = after.start_mark.index == before.end_mark.index + 1
    if not (is_adjacent and isinstance(before.value, str) and isinstance(after.value, str)):
        return False
    return before.value[-1:].isdecimal() and after.value[:1].isdecimal()


class YamlFile(SourceFile):
    """A YAML file. A number that YAML would reformat, such as 1.10 or 007, stays as its text.

    With `holds_data`, the file can have JSON data: `null` is None, and 1.10 is a `Decimal`.
    `resolve_variable` returns the value of `!env NAME` at a location, or raises `ValueError`.
    """

    def __init__(
        self,
        path: Path,
        max_bytes: int,
        *,
        holds_data: bool = False,
        resolve_variable: Callable[[str, Location], Json] | None = None,
    ) -> None:
        super().__init__(path)
        self._resolve_variable = resolve_variable
        self._holds_data = holds_data
        self._line_numbers: dict[Location, int] = {}
        self._remaining_node_count = _MAX_DATA_NODE_COUNT if holds_data else _MAX_NODE_COUNT
        root = self._parse_nodes(read_text(path, max_bytes))
        self.document = self._convert_node(root, ()) if root else None

    @override
    def _get_line(self, location: Location) -> int | None:
        return self._line_numbers.get(location)

    def _parse_nodes(self, text: str) -> Node | None:
        """Parse `text` into YAML nodes, which keep their line numbers and their source text."""
        try:
            root: Node | None = YAML(typ="safe", pure=True).compose(text)
        except (YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or getattr(
                error, "reason", "it nests too deeply"
            )
            line = mark.line + 1 if mark else 1
            hint = _find_syntax_hint(text, line)
            if "\\t" in problem:
                hint = "; indent with spaces, not tabs"
            self._abort(line, f"this is not valid YAML: {problem}{hint}")
        return root

    def _convert_node(self, node: Node, location: Location) -> Json:
        """Convert a YAML node to JSON data, and record its line number."""
        self._line_numbers.setdefault(location, node.start_mark.line + 1)
        self._remaining_node_count -= 1
        if self._remaining_node_count < 0 or len(location) >= limits.NESTING_LEVELS:
            outer_location = location[:_MAX_REPORTED_DEPTH]
            message = "is too large or too deeply nested, once its aliases are filled in"
            self._abort(self.find_line(outer_location), message, outer_location)
        if self._resolve_variable and str(node.tag) == _VARIABLE_TAG:
            try:
                return self._resolve_variable(str(node.value), location)
            except ValueError as error:
                self.add_error(location, str(error))
        elif not str(node.tag).startswith(_STANDARD_TAG_PREFIX):
            self.add_error(location, "a value that begins with `!` must be in quotes")
        if isinstance(node, MappingNode | SequenceNode) and node.flow_style:
            self._remove_number_fragments(node, location)
        if isinstance(node, MappingNode):
            return self._convert_mapping(node, location)
        if isinstance(node, SequenceNode):
            return [
                self._convert_node(item, (*location, index))
                for index, item in enumerate(node.value)
            ]
        return self._convert_scalar(node, location)

    def _convert_scalar(self, node: Node, location: Location) -> Json:
        kind = str(node.tag).removeprefix(_STANDARD_TAG_PREFIX)
        if kind == "null":
            if not (self._holds_data and node.value):
                self.add_error(
                    location, "has no value; write {} or [] for none, or leave the line out"
                )
            return None
        if kind == "bool":
            return node.value.lower() == "true"
        text = self._get_scalar_text(node, location)
        if kind == "int" and _PLAIN_INTEGER.fullmatch(text):
            return int(text)
        if self._holds_data and kind in ("int", "float") and _JSON_NUMBER.fullmatch(text):
            return int(text) if kind == "int" else Decimal(text)
        return text

    def _remove_number_fragments(
        self, node: MappingNode | SequenceNode, location: Location
    ) -> None:
        """Report a number such as `1,000` or `9,99` between braces or brackets, and drop its rest.

        YAML reads the comma there as the start of the next entry.
        """
        entries = node.value[:1]
        for previous, following in pairwise(node.value):
            if isinstance(node, MappingNode):
                previous_key, before = previous
                after, following_value = following
                # The rest of the number was read as a key without a value.
                is_fragment = following_value.value == ""
                error_location = (*location, str(previous_key.value))
            else:
                before = previous
                after = following
                # `[100,200]` can be a list of two numbers. `[1,000]` cannot.
                is_fragment = isinstance(after.value, str) and bool(re.match("0[0-9]", after.value))
                error_location = location
            if is_fragment and _is_comma_between_digits(before, after):
                self.add_error(
                    error_location,
                    f"the comma splits {before.value},{after.value} in two; "
                    "write only digits and a point: 1000.50",
                )
            else:
                entries.append(following)
        node.value = entries

    def _get_scalar_text(self, node: Node, location: Location) -> str:
        """Return a scalar's text, and report unquoted text with characters left by pasting.

        Such text looks correct but is a different string, so an exclusion would match nothing.
        """
        text = str(node.value)
        if not getattr(node, "style", None) and text:
            names = _INVISIBLE_CHARACTER_NAMES
            character_name = names.get(text[0]) or names.get(text[-1])
            if character_name:
                self.add_error(location, f"has {character_name} at one end; retype it")
            elif text[0] in _CURLY_QUOTES:
                self.add_error(location, "has curly quotes; use straight ones")
        return text

    def _convert_mapping(self, node: MappingNode, location: Location) -> dict[str, Json]:
        """Convert a mapping. Explicit keys override those merged with `<<`."""
        explicit: dict[str, Json] = {}
        merged: dict[str, Json] = {}
        for key, item in node.value:
            if not isinstance(key.value, str):
                self.add_error(
                    location, "has a key that is not a name; put a value with braces in quotes"
                )
                continue
            self._line_numbers[(*location, key.value)] = key.start_mark.line + 1
            name = self._get_scalar_text(key, (*location, key.value))
            if name in explicit:
                self.add_error((*location, name), "appears twice; keep one")
                continue
            value = self._convert_node(item, (*location, name))
            if str(key.tag) != f"{_STANDARD_TAG_PREFIX}merge":
                explicit[name] = value
                continue
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, dict):
                    merged = part | merged
                else:
                    self.add_error((*location, name), "can only merge settings")
        return merged | explicit


def _build_unique_mapping(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    mapping: dict[str, Json] = {}
    for name, value in pairs:
        if name in mapping:
            raise ValueError(f"the key `{name}` appears twice in one object; keep one")
        mapping[name] = value
    return mapping


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


class JsonFile(SourceFile):
    """A JSON file, whose fractions are `Decimal`. It is read many times faster than YAML."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        super().__init__(path)
        self._text = read_text(path, max_bytes)
        self._newline_offsets = [match.start() for match in re.finditer("\n", self._text)]
        self._get_child_offsets = cache(self._scan_children)
        try:
            self.document = json.loads(
                self._text,
                object_pairs_hook=_build_unique_mapping,
                parse_float=Decimal,
                parse_constant=_reject_constant,
            )
        except json.JSONDecodeError as error:
            hint = _find_syntax_hint(self._text, error.lineno)
            self._abort(error.lineno, f"this is not valid JSON: {error.msg}{hint}")
        except RecursionError:
            self._abort(None, "this is not valid JSON: it nests too deeply")
        except ValueError as error:
            self._abort(None, f"this is not valid JSON: {error}")

    @override
    def _get_line(self, location: Location) -> int | None:
        offset = self._skip_punctuation(0)
        for part in location:
            child_offsets = self._get_child_offsets(offset)
            if part not in child_offsets:
                return None
            offset = child_offsets[part]
        return bisect_left(self._newline_offsets, offset) + 1

    def _skip_punctuation(self, offset: int) -> int:
        match = _JSON_PUNCTUATION.match(self._text, offset)
        return match.end() if match else offset

    def _scan_children(self, offset: int) -> dict[str | int, int]:
        """Return the offset of each value in the object or array at `offset`, by key or index."""
        opening = self._text[offset]
        child_offsets: dict[str | int, int] = {}
        if opening not in "[{":
            return child_offsets
        decoder = json.JSONDecoder()
        offset = self._skip_punctuation(offset + 1)
        while self._text[offset] not in "]}":
            key: str | int = len(child_offsets)
            if opening == "{":
                key, offset = decoder.raw_decode(self._text, offset)
                offset = self._skip_punctuation(offset)
            child_offsets[key] = offset
            _, offset = decoder.raw_decode(self._text, offset)
            offset = self._skip_punctuation(offset)
        return child_offsets
