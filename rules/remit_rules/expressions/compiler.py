"""Checks the types of a syntax tree, and turns it into a `Program`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction

from remit_contracts import limits
from remit_contracts.field_types import Field
from remit_contracts.suggestions import describe_choices, suggest_name
from remit_contracts.time_values import parse_zone
from remit_rules.expressions import types
from remit_rules.expressions.comprehensions import MACRO_NAMES, build_loop, build_macro
from remit_rules.expressions.functions import ZONE, find_overload, get_overloads
from remit_rules.expressions.program import Program, build_call, build_constant
from remit_rules.expressions.syntax import Node
from remit_rules.expressions.types import BOOLEAN, Type
from remit_rules.expressions.values import DECIMAL_STEPS, Scope, Value

_NOW = "now"
_LITERAL_TYPES = {
    bool: BOOLEAN,
    int: types.INTEGER,
    Fraction: types.DECIMAL,
    str: types.STRING,
    type(None): types.NULL,
}
_ANY_TIME = datetime.min.replace(tzinfo=UTC)


def _refuse_null(node: Node, program: Program) -> Program:
    if program.type == types.NULL:
        raise node.create_error("null can only be compared, or be the result of an `optional` fact")

    def evaluate(scope: Scope) -> Value:
        value = program.evaluate(scope)
        if value is None:
            raise node.create_error(f"`{node.describe()}` is null")
        return value

    return Program(replace(program.type, is_nullable=False), evaluate)


def _convert_zone(node: Node) -> Program:
    try:
        return build_constant(ZONE, parse_zone(node.value if node.kind == "literal" else ""))
    except ValueError as error:
        raise node.create_error(f"this {error}") from None


def _unify(node: Node, programs: list[Program]) -> Type:
    unified = types.unify_types(program.type for program in programs)
    if unified is None:
        names = ", ".join(dict.fromkeys(str(program.type) for program in programs))
        raise node.create_error(f"these values must have one type, and have: {names}")
    return unified


class Compiler:
    """Compiles one expression, and raises `ExpressionError` at its first mistake.

    `inputs` has the fields under each root, such as `params`. A value is volatile if it can change
    whenever `now` does. `volatile_facts` names such facts.

    Attributes:
        step_count: The steps of one evaluation, besides those that depend on the size of a value.
        is_volatile: Whether the result is volatile. A test of a volatile value is not.
    """

    def __init__(
        self, inputs: Mapping[str, Mapping[str, Field]], volatile_facts: Collection[str] = ()
    ) -> None:
        self.step_count = 0
        self.is_volatile = False
        self._inputs = inputs
        self._volatile_facts = volatile_facts
        self._variable_types: dict[str, Type] = {}

    def compile_node(self, node: Node, *, allows_null: bool = False) -> Program:
        """Return the program of `node`. Without `allows_null`, a null result is an error."""
        was_volatile = self.is_volatile
        program = self._dispatch_node(node, allows_null=allows_null)
        if program.type.kind == BOOLEAN.kind:
            self.is_volatile = was_volatile
        self.step_count += DECIMAL_STEPS if program.type.kind in ("decimal", "datetime") else 1
        if program.type.kind == "json":
            raise node.create_error(f"`{node.describe()}` has the type json; declare its structure")
        if program.type.size > limits.EXPRESSION_TYPE_FIELDS:
            raise node.create_error(
                f"this value has more fields than EXPRESSION_TYPE_FIELDS, "
                f"{limits.EXPRESSION_TYPE_FIELDS}"
            )
        if program.type.is_nullable and not allows_null:
            return _refuse_null(node, program)
        return program

    def _dispatch_node(self, node: Node, *, allows_null: bool) -> Program:
        match node.kind, node.value:
            case "literal", value:
                return build_constant(_LITERAL_TYPES[type(value)], value)
            case "name", _:
                return self._compile_name(node)
            case "select", _:
                return self._compile_selection(node)
            case "list", _:
                return self._compile_list(node)
            case "object", _:
                return self._compile_object(node)
            case "call", "?:":
                return self._compile_conditional(node, allows_null=allows_null)
            case "call", "&&" | "||":
                return self._compile_logical_operator(node)
            case "call", "has":
                return self._compile_presence_test(node)
            case "call", name if name in MACRO_NAMES:
                return self._compile_macro(node)
        return self._compile_call(node)

    def _compile_name(self, node: Node) -> Program:
        name = node.value
        if name in self._variable_types:
            return Program(self._variable_types[name], lambda scope: scope.variables[name])
        if name == _NOW:
            self.is_volatile = True
            return Program(types.DATETIME, lambda scope: scope.now)
        if name in self._inputs:
            raise node.create_error(f"`{name}` needs a field, as in `{name}.id`")
        for root, fields in self._inputs.items():
            if name in fields:
                raise node.create_error(f"`{name}` is unknown; did you mean `{root}.{name}`?")
        choices = describe_choices(name, [*self._inputs, _NOW, *self._variable_types])
        raise node.create_error(f"`{name}` is not among the names: {choices}")

    def _check_field_name(self, node: Node, names: Collection[str]) -> None:
        if node.value not in names:
            raise node.create_error(
                f"`{node.value}` is not among the fields of `{node.operands[0].describe()}`: "
                f"{describe_choices(node.value, names)}"
            )

    def _get_root(self, node: Node) -> str | None:
        """Return the root from which `node` selects an input, if it does."""
        (operand,) = node.operands
        if operand.kind != "name" or operand.value not in self._inputs:
            return None
        self._check_field_name(node, self._inputs[operand.value])
        self.is_volatile |= operand.value == "facts" and node.value in self._volatile_facts
        return str(operand.value)

    def _compile_record(self, node: Node) -> tuple[Program, Type]:
        """Return the program of the record from which `node` selects, and the field's type."""
        if root := self._get_root(node):
            field_type = types.convert_field_type(self._inputs[root][node.value])
            return Program(Type("object"), lambda scope: scope.inputs[root]), field_type
        record = self.compile_node(node.operands[0])
        if record.type.kind == "map" and record.type.element:
            return record, record.type.element
        if record.type.kind != "object":
            raise node.create_error(
                f"`{node.operands[0].describe()}` has the type {record.type}, which has no fields"
            )
        self._check_field_name(node, record.type.fields)
        return record, record.type.fields[node.value]

    def _compile_selection(self, node: Node) -> Program:
        name = node.value
        root = self._get_root(node)
        record, field_type = self._compile_record(node)

        def evaluate(scope: Scope) -> Value:
            fields = record.evaluate(scope)
            if name not in fields:
                raise node.create_error(f"`{node.describe()}` is absent")
            return scope.load_input(root, name, self._inputs[root][name]) if root else fields[name]

        return Program(field_type, evaluate)

    def _compile_presence_test(self, node: Node) -> Program:
        if len(node.operands) != 1 or node.operands[0].kind != "select":
            raise node.create_error("`has` takes one field, as in `has(params.note)`")
        (selection,) = node.operands
        record, _ = self._compile_record(selection)
        return Program(BOOLEAN, lambda scope: selection.value in record.evaluate(scope))

    def _compile_list(self, node: Node) -> Program:
        items = [self.compile_node(operand) for operand in node.operands]
        return Program(
            types.build_list_type(_unify(node, items)),
            lambda scope: [item.evaluate(scope) for item in items],
        )

    def _compile_object(self, node: Node) -> Program:
        members = {
            key: self.compile_node(operand, allows_null=True)
            for key, operand in zip(node.value, node.operands, strict=True)
        }
        return Program(
            Type("object", fields={key: member.type for key, member in members.items()}),
            lambda scope: {key: member.evaluate(scope) for key, member in members.items()},
        )

    def _compile_condition(self, node: Node) -> Program:
        condition = self.compile_node(node)
        if condition.type != BOOLEAN:
            raise node.create_error(f"a condition must be boolean, and this is {condition.type}")
        return condition

    def _compile_conditional(self, node: Node, *, allows_null: bool) -> Program:
        condition = self._compile_condition(node.operands[0])
        if_true, if_false = (
            self.compile_node(branch, allows_null=allows_null) for branch in node.operands[1:]
        )
        return Program(
            _unify(node, [if_true, if_false]),
            lambda scope: (if_true if condition.evaluate(scope) else if_false).evaluate(scope),
        )

    def _compile_logical_operator(self, node: Node) -> Program:
        left, right = (self._compile_condition(operand).evaluate for operand in node.operands)
        if node.value == "&&":
            return Program(BOOLEAN, lambda scope: left(scope) and right(scope))
        return Program(BOOLEAN, lambda scope: left(scope) or right(scope))

    def _get_loop_variable(self, node: Node) -> str:
        if not node.operands[2:] or node.operands[1].kind != "name":
            raise node.create_error(
                f"`{node.value}` takes a variable and an expression, as in `.{node.value}(x, ...)`"
            )
        variable = str(node.operands[1].value)
        if variable in (*self._inputs, _NOW, *self._variable_types):
            raise node.operands[1].create_error(f"the name `{variable}` is already in use")
        if len(self._variable_types) >= limits.EXPRESSION_LOOP_LEVELS:
            raise node.create_error(
                f"loops are nested deeper than EXPRESSION_LOOP_LEVELS, "
                f"{limits.EXPRESSION_LOOP_LEVELS}; compute the inner list in another fact"
            )
        return variable

    def _compile_macro(self, node: Node) -> Program:
        variable = self._get_loop_variable(node)
        collection = self.compile_node(node.operands[0])
        if collection.type.element is None:
            raise node.create_error(
                f"`{node.value}` needs a list or a map, and this is {collection.type}"
            )
        item_type = types.STRING if collection.type.kind == "map" else collection.type.element
        outer_step_count = self.step_count
        self._variable_types[variable] = item_type
        bodies = [self.compile_node(body) for body in node.operands[2:]]
        del self._variable_types[variable]
        loop = build_loop(collection, variable, 1 + self.step_count - outer_step_count)
        self.step_count = outer_step_count + 1
        return build_macro(node, loop, item_type, bodies)

    def _compile_call(self, node: Node) -> Program:
        name = node.value
        if name not in get_overloads():
            names = [known for known in (*get_overloads(), *MACRO_NAMES) if known.isidentifier()]
            raise node.create_error(f"`{name}` is not a function{suggest_name(name, names)}")
        allows_null = name in ("==", "!=")
        operands = [self.compile_node(child, allows_null=allows_null) for child in node.operands]
        operand_types = [operand.type for operand in operands]
        if types.NULL in operand_types and not all(actual.is_nullable for actual in operand_types):
            raise node.create_error("this value is never null; test an optional field with `has`")
        overload = find_overload(name, operand_types)
        if overload is None:
            raise node.create_error(f"`{name}` cannot take ({', '.join(map(str, operand_types))})")
        if overload.parameters[-1] == ZONE:
            operands[-1] = _convert_zone(node.operands[-1])
        call = build_call(node, overload, operands)
        if all(operand.kind == "literal" for operand in node.operands):
            # This reports a mistake such as `duration("3 days")` now, instead of in a decision.
            return build_constant(call.type, call.evaluate(Scope({}, _ANY_TIME)))
        return call
