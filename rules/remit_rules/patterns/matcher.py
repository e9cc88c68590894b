"""Matches values against patterns, within a limit on the total number of steps.

Steps are counted, and never timed. The count does not depend on what the process has cached, so a
replay reaches the limit exactly where the decision did. Changing how steps are counted therefore
needs a new evaluator version.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import SchemaError, SchemaValidator

from remit_contracts import limits
from remit_rules.patterns.atoms import WORD_CHARACTER, Atom, compile_atom
from remit_rules.patterns.parser import PatternSyntaxError, parse_pattern
from remit_rules.patterns.program import Assert, Branch, Consume, Program, Repeat, StartRepeat

# Following a known transition for one character of a value is one step.
_STEPS_PER_MATCH = 10
_STEPS_PER_INSTRUCTION = 10
_STEPS_PER_NEW_TRANSITION = 20
_STEPS_PER_PATTERN_CHARACTER = 200
_MAX_SHARED_TRANSITIONS = 8192
_MAX_SHARED_TRANSITION_STEPS = 300

# The index of an instruction, and the counters of the repetitions around it. The counters are the
# digits of one mixed-radix number, with the innermost as the least significant.
_Thread = tuple[int, int]
# The threads of a state, and the character before it if the pattern has assertions.
_StateKey = tuple[tuple[_Thread, ...], str]

# The small transitions that any matcher has computed, by pattern, state and character. Each holds
# the next state and the steps that computing it took, which every matcher counts again.
_shared_transitions: dict[tuple[str, _StateKey, str], tuple[_StateKey, int]] = {}


class PatternCostError(ValueError):
    """Patterns need more steps than their limit allows."""

    def __init__(self, max_steps: int) -> None:
        super().__init__(f"exceeds the limit of {max_steps} steps for patterns")


class _Position(NamedTuple):
    """The characters before and after a position in a value. Each is empty at that end."""

    previous_character: str
    next_character: str


@dataclass(slots=True)
class _State:
    """A state of the deterministic automaton, which is built as far as the values need it."""

    key: _StateKey
    transitions: dict[str, _State] = field(default_factory=dict)
    is_accepting: bool | None = None


class _Automaton:
    """A program, with the states and results that one matcher has computed for it."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.program = parse_pattern(pattern)
        self.start_state = _State((((0, 0),), ""))
        self.states: dict[_StateKey, _State] = {}
        self.results_by_value: dict[str, bool] = {}


class PatternMatcher:
    """Compiles and matches the patterns of one decision or request.

    Once they have taken `max_steps` in total, every method raises `PatternCostError`. What the
    matcher keeps in memory is proportional to its steps.
    """

    def __init__(self, max_steps: int = limits.PATTERN_STEPS) -> None:
        self._max_steps = max_steps
        self._step_count = 0
        self._automata: dict[str, _Automaton] = {}
        self._validators: dict[Atom, SchemaValidator] = {}
        self._counted_atoms: set[Atom] = set()
        self._valid_atoms: set[Atom] = set()

    @property
    def is_exhausted(self) -> bool:
        """Whether the limit has been exceeded."""
        return self._step_count > self._max_steps

    def validate_pattern(self, pattern: str) -> None:
        """Compile `pattern`. Raise `PatternSyntaxError` if it is invalid.

        Whatever `max_steps` is, one pattern may not need more steps than a decision has.
        """
        atoms = self._get_automaton(pattern).program.atoms
        if sum(atom.compile_steps for atom in atoms) > limits.PATTERN_STEPS:
            raise PatternCostError(limits.PATTERN_STEPS)
        for atom in atoms:
            if atom not in self._valid_atoms:
                _compile_valid_atom(atom)
                self._valid_atoms.add(atom)

    def is_match(self, pattern: str, value: str) -> bool:
        """Return whether `pattern` matches all of `value`."""
        self._add_steps(_STEPS_PER_MATCH)
        automaton = self._get_automaton(pattern)
        if value not in automaton.results_by_value:
            automaton.results_by_value[value] = self._run_automaton(automaton, value)
        return automaton.results_by_value[value]

    def _add_steps(self, step_count: int) -> None:
        self._step_count += step_count
        if self._step_count > self._max_steps:
            raise PatternCostError(self._max_steps)

    def _get_automaton(self, pattern: str) -> _Automaton:
        if pattern not in self._automata:
            self._add_steps(len(pattern) * _STEPS_PER_PATTERN_CHARACTER)
            automaton = _Automaton(pattern)
            for atom in automaton.program.atoms:
                if atom not in self._counted_atoms:
                    self._add_steps(atom.compile_steps)
                    self._counted_atoms.add(atom)
            self._automata[pattern] = automaton
        return self._automata[pattern]

    def _run_automaton(self, automaton: _Automaton, value: str) -> bool:
        state = automaton.start_state
        for index, character in enumerate(value):
            next_state = state.transitions.get(character)
            if next_state is None:
                threads, _ = state.key
                if not threads:
                    self._add_steps(index)
                    return False
                key = self._find_transition(automaton, state.key, character)
                next_state = automaton.states.get(key)
                if next_state is None:
                    next_state = automaton.states[key] = _State(key)
                state.transitions[character] = next_state
            state = next_state
        self._add_steps(len(value))
        if state.is_accepting is None:
            end_index = len(automaton.program.instructions)
            threads, previous_character = state.key
            position = _Position(previous_character, "")
            closure = self._compute_closure(automaton.program, threads, position)
            state.is_accepting = (end_index, 0) in closure
        return state.is_accepting

    def _find_transition(self, automaton: _Automaton, key: _StateKey, character: str) -> _StateKey:
        shared = _shared_transitions.get((automaton.pattern, key, character))
        if shared:
            next_key, step_count = shared
            self._add_steps(step_count)
            return next_key
        initial_step_count = self._step_count
        next_key = self._compute_transition(automaton.program, key, character)
        step_count = self._step_count - initial_step_count
        if step_count <= _MAX_SHARED_TRANSITION_STEPS:
            if len(_shared_transitions) >= _MAX_SHARED_TRANSITIONS:
                _shared_transitions.clear()
            _shared_transitions[automaton.pattern, key, character] = (next_key, step_count)
        return next_key

    def _compute_transition(self, program: Program, key: _StateKey, character: str) -> _StateKey:
        self._add_steps(_STEPS_PER_NEW_TRANSITION)
        instructions = program.instructions
        threads, previous_character = key
        position = _Position(previous_character, character)
        next_threads = []
        for index, counters in self._compute_closure(program, threads, position):
            instruction = instructions[index] if index < len(instructions) else None
            if isinstance(instruction, Consume) and self._accepts(instruction.expected, character):
                next_threads.append((index + 1, counters))
        representative = self._get_representative(character) if program.has_assertions else ""
        return tuple(sorted(next_threads)), representative

    def _accepts(self, expected: str | Atom, text: str) -> bool:
        if isinstance(expected, str):
            return text == expected
        if expected not in self._validators:
            self._validators[expected] = _compile_valid_atom(expected)
        return self._validators[expected].isinstance_python(text)

    def _get_representative(self, character: str) -> str:
        """Return one of five characters, which no assertion can distinguish from `character`."""
        if character in "\r\n":
            return character
        if not self._accepts(WORD_CHARACTER, character):
            return " "
        return "a" if character.isascii() else "é"

    def _compute_closure(
        self, program: Program, threads: tuple[_Thread, ...], position: _Position
    ) -> list[_Thread]:
        """Run `threads` until each has reached a `Consume` or the end of `program`."""
        instructions = program.instructions
        pending = list(reversed(threads))
        visited: set[_Thread] = set()
        lowest_counts: dict[_Thread, int] = {}
        closure = []
        while pending:
            self._add_steps(_STEPS_PER_INSTRUCTION)
            thread = pending.pop()
            if thread in visited:
                continue
            visited.add(thread)
            index, counters = thread
            instruction = instructions[index] if index < len(instructions) else None
            if isinstance(instruction, Branch):
                for offset in instruction.offsets:
                    pending.append((index + offset, counters))
            elif isinstance(instruction, Repeat):
                pending += _follow_repeat(instruction, thread, lowest_counts)
            elif isinstance(instruction, StartRepeat):
                pending.append((index + 1, counters * instruction.radix))
            elif isinstance(instruction, Assert):
                is_at_start = not position.previous_character
                atom = instruction.at_start if is_at_start else instruction.after_start
                if self._accepts(atom, "".join(position)):
                    pending.append((index + 1, counters))
            else:
                closure.append(thread)
        return closure


def _compile_valid_atom(atom: Atom) -> SchemaValidator:
    try:
        return compile_atom(atom)
    except SchemaError:
        raise PatternSyntaxError from None


def _follow_repeat(
    repeat: Repeat, thread: _Thread, lowest_counts: dict[_Thread, int]
) -> list[_Thread]:
    """Return the threads that continue from `thread`, which is at the instruction `repeat`.

    Once the minimum is reached, a lower count accepts all that a higher one does. `lowest_counts`
    records it, so that an ambiguous pattern such as `(a{1,20}b?){1,50}` keeps few threads.
    """
    index, counters = thread
    outer_counters, count = divmod(counters, repeat.radix)
    threads = []
    if count >= repeat.min_count:
        if lowest_counts.get((index, outer_counters), repeat.radix) <= count:
            return []
        lowest_counts[index, outer_counters] = count
        threads.append((index + repeat.exit_offset, outer_counters))
    if count < repeat.radix - 1:
        threads.append((index + 1, counters + 1))
    elif not repeat.is_bounded:
        threads.append((index + 1, counters))
    return threads
