"""Compiles a pattern to a `Program`, following the grammar of Rust's `regex-syntax` crate."""

import re
from dataclasses import dataclass, field
from itertools import chain

from remit_contracts.caching import cache_by_size
from remit_rules.patterns.atoms import (
    WORD_CHARACTER,
    Atom,
    create_assertion_atom,
    create_class_atom,
    is_valid_syntax,
)
from remit_rules.patterns.program import (
    Assert,
    Consume,
    Instruction,
    Program,
    build_alternation,
    build_repetition,
)

# A program takes at most about 200 bytes for each character of its pattern.
_CACHED_PATTERN_CHARACTERS = 64 * 1024
_FLAG_NAMES = "imsRux"
_DEFAULT_FLAGS = frozenset("u")
_COUNTS_BY_OPERATOR = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_GROUP_PREFIX = re.compile(
    r"\?P?<[^>]*>|\?(?P<enabled>[a-zA-Z]*)(?:-(?P<disabled>[a-zA-Z]*))?(?P<end>[:)])"
)
_COUNTED_REPETITION = re.compile(r"\{(?P<min>[0-9\s]+)(?P<comma>,(?P<max>[0-9\s]*))?\}")
_ASSERTION = re.compile(r"[$^]|\\b\{\s*[a-z][a-z\s-]*\}|\\[AzbB<>]")


class PatternSyntaxError(ValueError):
    """A pattern is not a regular expression."""

    def __init__(self) -> None:
        super().__init__("is not a regular expression without look-around")


@dataclass
class _Group:
    """A group that is being parsed. `items` are the concatenated parts of its last alternative."""

    flags: frozenset[str]
    alternatives: list[list[Instruction]] = field(default_factory=list)
    items: list[list[Instruction]] = field(default_factory=list)

    def end_alternative(self) -> None:
        self.alternatives.append(list(chain.from_iterable(self.items)))
        self.items = []

    def build_instructions(self) -> list[Instruction]:
        self.end_alternative()
        return build_alternation(self.alternatives)

    def format_flags(self) -> str:
        enabled = "".join(name for name in _FLAG_NAMES if name in self.flags)
        return enabled if "u" in self.flags else f"{enabled}-u"


def _parse_count(text: str) -> int | None:
    digits = "".join(text.split())
    return int(digits) if digits else None


class _Parser:
    """Parses one pattern. It has a stack of open groups, and so does not recurse."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._index = 0
        self._groups = [_Group(_DEFAULT_FLAGS)]
        self._atoms: list[Atom] = []
        self._has_assertions = False
        # The pattern with a literal in place of each class, which is cheap for Rust to validate.
        self._outline = list(pattern)

    def parse_program(self) -> Program:
        while self._index < len(self._pattern):
            self._parse_token()
            self._skip_ignored_whitespace()
        if len(self._groups) > 1 or not is_valid_syntax("".join(self._outline)):
            raise PatternSyntaxError
        instructions = self._groups[0].build_instructions()
        distinct_atoms = tuple(dict.fromkeys(self._atoms))
        return Program(tuple(instructions), distinct_atoms, self._has_assertions)

    def _parse_token(self) -> None:
        character = self._pattern[self._index]
        if character == "(":
            self._open_group()
        elif character == ")":
            self._close_group()
        elif character == "|":
            self._index += 1
            self._groups[-1].end_alternative()
        elif character in _COUNTS_BY_OPERATOR:
            self._index += 1
            self._repeat_last_item(*_COUNTS_BY_OPERATOR[character])
        elif character == "{":
            self._parse_counted_repetition()
        elif assertion := self._consume(_ASSERTION):
            self._add_assertion(assertion.group())
        elif character in "[\\." or "i" in self._groups[-1].flags:
            self._parse_class()
        else:
            self._index += 1
            self._groups[-1].items.append([Consume(character)])

    def _consume(self, syntax: re.Pattern[str]) -> re.Match[str] | None:
        match = syntax.match(self._pattern, self._index)
        if match:
            self._index = match.end()
        return match

    def _skip_ignored_whitespace(self) -> None:
        # A comment ends only at a line break, which a pattern cannot contain, so none is valid.
        if "x" in self._groups[-1].flags:
            while self._pattern[self._index : self._index + 1].isspace():
                self._index += 1

    def _open_group(self) -> None:
        self._index += 1
        self._skip_ignored_whitespace()
        flags = self._groups[-1].flags
        prefix = self._consume(_GROUP_PREFIX)
        if prefix and prefix["end"]:
            flags = flags.union(prefix["enabled"]).difference(prefix["disabled"] or "")
        if prefix and prefix["end"] == ")":
            self._groups[-1].flags = flags
        else:
            self._groups.append(_Group(flags))

    def _close_group(self) -> None:
        if len(self._groups) == 1:
            raise PatternSyntaxError
        self._index += 1
        instructions = self._groups.pop().build_instructions()
        self._groups[-1].items.append(instructions)

    def _parse_counted_repetition(self) -> None:
        counts = self._consume(_COUNTED_REPETITION)
        min_count = _parse_count(counts["min"]) if counts else None
        if counts is None or min_count is None:
            raise PatternSyntaxError
        max_count = _parse_count(counts["max"]) if counts["comma"] else min_count
        self._skip_ignored_whitespace()
        self._repeat_last_item(min_count, max_count)

    def _repeat_last_item(self, min_count: int, max_count: int | None) -> None:
        items = self._groups[-1].items
        if not items:
            raise PatternSyntaxError
        items[-1] = build_repetition(items[-1], min_count, max_count)
        # A lazy repetition accepts the same values as a greedy one.
        if self._pattern.startswith("?", self._index):
            self._index += 1

    def _add_assertion(self, source: str) -> None:
        flags = self._groups[-1].format_flags()
        at_start = create_assertion_atom(source, flags, offset=0)
        after_start = create_assertion_atom(source, flags, offset=1)
        self._has_assertions = True
        self._atoms += [at_start, after_start, WORD_CHARACTER]
        self._groups[-1].items.append([Assert(at_start, after_start)])

    def _parse_class(self) -> None:
        """Parse a bracketed class, an escape, a dot or a case-insensitive literal."""
        start = self._index
        self._index = self._find_class_end()
        source = self._pattern[start : self._index]
        if len(source) > 1:
            self._outline[start : self._index] = [r"\."] + [""] * (len(source) - 1)
        atom = create_class_atom(source, self._groups[-1].format_flags())
        self._atoms.append(atom)
        self._groups[-1].items.append([Consume(atom)])

    def _find_class_end(self) -> int:
        """Return the end of the shortest text at the current index that Rust can parse."""
        first_character = self._pattern[self._index]
        if first_character not in "[\\":
            return self._index + 1
        flags = "(?x)" if "x" in self._groups[-1].flags else ""
        for end in range(self._index + 2, len(self._pattern) + 1):
            source = self._pattern[self._index : end]
            can_be_complete = first_character == "\\" or source.endswith("]")
            if can_be_complete and is_valid_syntax(flags + source):
                return end
        raise PatternSyntaxError


@cache_by_size(_CACHED_PATTERN_CHARACTERS, get_size=len)
def parse_pattern(pattern: str) -> Program:
    """Return the program of `pattern`, or raise `PatternSyntaxError`. It compiles no atom."""
    return _Parser(pattern).parse_program()
