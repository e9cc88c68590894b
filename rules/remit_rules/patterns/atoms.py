"""The parts of a pattern that Rust's engine evaluates: character classes and assertions.

Each estimate is in steps, the unit of `limits.PATTERN_STEPS`.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from pydantic_core import SchemaError, SchemaValidator, core_schema

# One compiled atom takes at most about 300 KiB.
_CACHED_ATOM_COUNT = 128
_ASCII_ATOM_STEPS = 3_000
_UNICODE_ATOM_STEPS = 10_000
_STEPS_PER_SOURCE_CHARACTER = 150
# Case folding visits every code point of a class, once for each bracket, property and operand.
_CASE_FOLD_STEPS = 8_000
_WIDE_CASE_FOLD_STEPS = 60_000
_CASE_FOLDED_ITEM = re.compile(r"\[|\\[pP]|[&~-](?=[&~-])|(?<=[&~-])[&~-]")
_WIDE_ITEM = re.compile(r"\\[DSWpPxuU]|..\^|[^\x00-\x7f]")


class Atom(NamedTuple):
    """A regular expression that tests one or two characters, and the cost of compiling it."""

    regex: str
    compile_steps: int


def create_class_atom(source: str, flags: str) -> Atom:
    """Return the atom that accepts a character of the class `source`.

    `flags` is the text of the flags that are in effect, such as `iu-msx`.
    """
    steps = _UNICODE_ATOM_STEPS if "\\" in source else _ASCII_ATOM_STEPS
    steps += len(source) * _STEPS_PER_SOURCE_CHARACTER
    enabled_flags, _, _ = flags.partition("-")
    if "i" in enabled_flags:
        fold_steps = _WIDE_CASE_FOLD_STEPS if _WIDE_ITEM.search(source) else _CASE_FOLD_STEPS
        steps += len(_CASE_FOLDED_ITEM.findall(source)) * fold_steps
    return Atom(rf"\A(?{flags}:{source})\z", steps)


WORD_CHARACTER = create_class_atom(r"\w", "u")


def create_assertion_atom(source: str, flags: str, offset: int) -> Atom:
    """Return the atom that accepts a text in which the assertion `source` holds at `offset`."""
    return Atom(rf"\A(?s:.){{{offset}}}(?{flags}:{source})", _ASCII_ATOM_STEPS)


def _compile_regex(regex: str) -> SchemaValidator:
    return SchemaValidator(core_schema.str_schema(pattern=regex, strict=True))


@lru_cache(maxsize=_CACHED_ATOM_COUNT)
def compile_atom(atom: Atom) -> SchemaValidator:
    """Return a validator for the texts that `atom` accepts, or raise `SchemaError`."""
    return _compile_regex(atom.regex)


def is_valid_syntax(regex: str) -> bool:
    """Return whether Rust's engine can parse `regex`."""
    try:
        # No automaton is built for a group that is repeated zero times.
        _compile_regex(f"(?:{regex}){{0}}")
    except SchemaError:
        return False
    return True


def match_without_limit(pattern: str, value: str) -> bool:
    """Match all of `value` with Rust's engine, which has no limit on its steps."""
    return _compile_regex(f"^(?:{pattern})$").isinstance_python(value)
