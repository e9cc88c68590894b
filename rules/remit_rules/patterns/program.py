"""The instructions of a compiled pattern, which form a nondeterministic automaton with counters.

A repetition counts its iterations and never copies its body, so the size of a program is
proportional to the length of its pattern. Offsets are relative to their own instruction.
"""

from dataclasses import dataclass

from remit_rules.patterns.atoms import Atom


@dataclass(frozen=True, slots=True)
class Consume:
    """Consumes one character, which must equal a literal or be accepted by an atom."""

    expected: str | Atom


@dataclass(frozen=True, slots=True)
class Assert:
    """Continues if an anchor or a word boundary holds between two characters."""

    at_start: Atom
    after_start: Atom


@dataclass(frozen=True, slots=True)
class Branch:
    """Continues at every one of `offsets`."""

    offsets: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class StartRepeat:
    """Pushes a counter, which can take `radix` different values."""

    radix: int


@dataclass(frozen=True, slots=True)
class Repeat:
    """Enters the body that follows, or pops the counter and continues at `exit_offset`.

    The counter stops at `radix - 1`. If `is_bounded`, so does the repetition.
    """

    min_count: int
    radix: int
    is_bounded: bool
    exit_offset: int


Instruction = Consume | Assert | Branch | StartRepeat | Repeat


@dataclass(frozen=True, slots=True)
class Program:
    """A compiled pattern. A value matches if consuming it leads past the last instruction."""

    instructions: tuple[Instruction, ...]
    atoms: tuple[Atom, ...]
    has_assertions: bool


def build_repetition(
    body: list[Instruction], min_count: int, max_count: int | None
) -> list[Instruction]:
    """Return instructions that repeat `body`. A `max_count` of None means no maximum."""
    radix = (min_count if max_count is None else max_count) + 1
    return [
        StartRepeat(radix),
        Repeat(min_count, radix, is_bounded=max_count is not None, exit_offset=len(body) + 2),
        *body,
        Branch((-len(body) - 1,)),
    ]


def build_alternation(alternatives: list[list[Instruction]]) -> list[Instruction]:
    """Return instructions that match any one of `alternatives`."""
    if len(alternatives) == 1:
        return alternatives[0]
    total_length = sum(len(alternative) + 1 for alternative in alternatives)
    start_offsets = []
    instructions: list[Instruction] = []
    for alternative in alternatives:
        start_offsets.append(len(instructions) + 1)
        instructions += alternative
        instructions.append(Branch((total_length - len(instructions),)))
    return [Branch(tuple(start_offsets)), *instructions]
