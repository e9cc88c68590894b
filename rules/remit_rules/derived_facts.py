"""Compiles the derived facts of a tool, and computes them for a decision."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from graphlib import CycleError, TopologicalSorter

from remit_contracts.field_types import DerivedFact, Field
from remit_contracts.time_values import truncate_time
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.expressions.compiler import Compiler
from remit_rules.expressions.program import Program
from remit_rules.expressions.syntax import (
    ExpressionError,
    Node,
    get_engine_version,
    parse_expression,
)
from remit_rules.expressions.types import can_convert
from remit_rules.expressions.values import Scope, is_omitted
from remit_rules.normalization import FieldValidationError, normalize_fields


class DerivedFactError(Exception):
    """A derived fact has no value. The message names it, and holds no business value."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"the derived fact {name}: {problem}")


@dataclass(frozen=True, slots=True)
class _CompiledFact:
    name: str
    definition: DerivedFact
    program: Program
    step_count: int

    def compute_value(self, scope: Scope) -> dict[str, Json]:
        """Return the normalized value under the fact's name, or nothing if it is absent."""
        scope.charge_steps(self.step_count)
        result = self.program.evaluate(scope)
        values = {}
        if not is_omitted(self.definition, result):
            values[self.name] = scope.convert_to_json(self.definition, result)
        return normalize_fields({self.name: self.definition}, values)


def _find_fact_references(tree: Node) -> list[str]:
    return [
        node.value
        for node in tree.iterate_nodes()
        if node.kind == "select" and node.operands[0].describe() == "facts"
    ]


class DerivedFacts:
    """The derived facts of one tool, each after those that it reads.

    Attributes:
        problems: The mistake in each invalid definition, by the fact's name.
        volatile_names: The facts whose value can change whenever the decision's time does.
    """

    def __init__(self, tool: Tool) -> None:
        self.engine = get_engine_version()
        self.problems: dict[str, str] = {}
        self.volatile_names: set[str] = set()
        self._inputs: dict[str, Mapping[str, Field]] = {
            "params": tool.params,
            "facts": tool.all_fact_fields,
            "subject": {"id": Field(type="string")},
        }
        self._fetched_names = tool.fact_fields.keys()
        self._compiled_facts: list[_CompiledFact] = []
        definitions = tool.derived_fields
        trees = {}
        for name in sorted(definitions):
            try:
                trees[name] = parse_expression(definitions[name].expr)
            except ExpressionError as error:
                self.problems[name] = str(error)
        for name in self._sort_by_dependency(trees):
            try:
                fact = self._compile_fact(name, definitions[name], trees[name])
                self._compiled_facts.append(fact)
            except ExpressionError as error:
                self.problems.setdefault(name, str(error))

    def _sort_by_dependency(self, trees: dict[str, Node]) -> list[str]:
        references = {name: _find_fact_references(tree) for name, tree in trees.items()}
        try:
            return [name for name in TopologicalSorter(references).static_order() if name in trees]
        except CycleError as error:
            _, cycle = error.args
            self.problems[cycle[0]] = f"depends on itself: {' reads '.join(reversed(cycle))}"
            return list(trees)

    def _compile_fact(self, name: str, definition: DerivedFact, tree: Node) -> _CompiledFact:
        compiler = Compiler(self._inputs, self.volatile_names)
        allows_null = definition.nullable or is_omitted(definition, None)
        program = compiler.compile_node(tree, allows_null=allows_null)
        if not can_convert(program.type, definition):
            raise ExpressionError(
                f"has the type {program.type}, which does not fit the declared {definition.type}"
            )
        if compiler.is_volatile:
            self.volatile_names.add(name)
        return _CompiledFact(name, definition, program, compiler.step_count)

    def add_values(
        self, params: Mapping[str, Json], facts: Mapping[str, Json], subject: str, now: datetime
    ) -> dict[str, Json]:
        """Return the fetched `facts` with the derived ones, or raise `DerivedFactError`."""
        if self.problems:
            raise DerivedFactError(*min(self.problems.items()))
        values = {name: value for name, value in facts.items() if name in self._fetched_names}
        inputs = {"params": params, "facts": values, "subject": {"id": subject}}
        scope = Scope(inputs, truncate_time(now))
        for fact in self._compiled_facts:
            try:
                values |= fact.compute_value(scope)
            except (ExpressionError, FieldValidationError) as error:
                raise DerivedFactError(fact.name, str(error)) from None
        return values
