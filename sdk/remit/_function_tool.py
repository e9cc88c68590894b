"""A governed function's signature: converts its arguments and its result to and from JSON."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from remit.effects import Done, Effect, Failed, check_deadline
from remit.tool_result import ToolResult
from remit_contracts.intents import AGAIN_ARGUMENT
from remit_contracts.tools import Kind
from remit_contracts.types import FieldName, Json, ToolName, format_first_error

# The attribute in which a governed function has its `FunctionTool`.
TOOL_ATTRIBUTE = "_remit_tool"
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _require_valid_name(name_type: Any, name: str, label: str) -> None:
    try:
        TypeAdapter(name_type).validate_python(name)
    except ValidationError as error:
        raise TypeError(f"{label} {name!r} is invalid: {format_first_error(error)}") from None


def _has_added_member(parsed: Json, decided: Json) -> bool:
    """Return whether parsing gave an object in `decided` a further member, other than a null."""
    if isinstance(parsed, dict) and isinstance(decided, dict):
        return any(
            _has_added_member(member, decided[name]) if name in decided else member is not None
            for name, member in parsed.items()
        )
    if isinstance(parsed, list) and isinstance(decided, list):
        return any(map(_has_added_member, parsed, decided, strict=False))
    return False


class FunctionTool:
    """The tool `name`, which `function` carries out.

    Raises:
        TypeError: The name or the function's signature cannot be that of a tool.
    """

    def __init__(self, name: str, kind: Kind, function: Callable[..., Any]) -> None:
        self.name = name
        self.kind = kind
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        _require_valid_name(ToolName, name, "the tool name")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name} is a generator, whose body would run after its report")
        for parameter in self.signature.parameters.values():
            label = f"in {name}, the parameter"
            _require_valid_name(FieldName, parameter.name, label)
            if parameter.kind in _VARIADIC_KINDS:
                raise TypeError(f"{label} {parameter.name} is variadic; name each parameter")
            if parameter.annotation is parameter.empty:
                raise TypeError(f"{label} {parameter.name} needs a type annotation")
            if parameter.name == AGAIN_ARGUMENT:
                raise TypeError(f"{label} name {AGAIN_ARGUMENT} is reserved")

    @cached_property
    def adapters(self) -> dict[str, TypeAdapter[Any]]:
        """The adapter of each parameter and of `return`. Annotations can name later definitions."""
        hints = {"return": Any} | get_type_hints(self.function, include_extras=True)
        return {name: TypeAdapter(hint) for name, hint in hints.items()}

    def _parse_value(self, name: str, value: Json) -> Any:
        return self.adapters[name].validate_json(to_json(value))

    def _dump_value(self, name: str, value: Any) -> Json:
        return self.adapters[name].dump_python(
            value, mode="json", by_alias=True, round_trip=True, warnings=False
        )

    def encode_argument(self, name: str, argument: Any) -> Json:
        """Return `argument` as JSON data, or raise `TypeError` if that would change its value."""
        label = f"in {self.name}, the argument {name}"
        try:
            value = self.adapters[name].validate_python(argument)
            encoded = self._dump_value(name, value)
            is_preserved = self._parse_value(name, encoded) == value
        except ValidationError as error:
            raise TypeError(f"{label} is invalid: {format_first_error(error)}") from None
        if not is_preserved:
            raise TypeError(f"{label} does not keep its value as JSON, so it cannot be decided")
        return encoded

    def _omit_none_defaults(self, params: Mapping[str, Json]) -> dict[str, Json]:
        """Make passing None and omitting it one operation, where None is the default."""
        parameters = self.signature.parameters
        return {
            name: value
            for name, value in params.items()
            if not (value is None and name in parameters and parameters[name].default is None)
        }

    def bind_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Json]:
        """Return the parameters of a Python call, by name and with defaults, or raise TypeError."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = self._omit_none_defaults(bound.arguments)
        return {name: self.encode_argument(name, value) for name, value in arguments.items()}

    def add_defaults(self, model_arguments: Mapping[str, Json]) -> dict[str, Json]:
        """Return a model's arguments with all defaults, including those of nested objects.

        An invalid argument is kept, so that the request and its refusal or failure are recorded.
        """
        params = dict(model_arguments)
        for name, parameter in self.signature.parameters.items():
            if name in params:
                with suppress(ValidationError):
                    params[name] = self._dump_value(name, self._parse_value(name, params[name]))
            elif parameter.default is not parameter.empty and parameter.default is not None:
                params[name] = self.encode_argument(name, parameter.default)
        return self._omit_none_defaults(params)

    def _parse_params(self, params: Mapping[str, Json]) -> inspect.BoundArguments:
        """Convert decided parameters to arguments. Raise `Failed` unless all of them fit."""
        if unknown_names := params.keys() - self.signature.parameters.keys():
            raise Failed(f"the function has no parameter {min(unknown_names)}")
        bound = self.signature.bind_partial()
        for name, parameter in self.signature.parameters.items():
            if name in params:
                try:
                    bound.arguments[name] = self._parse_value(name, params[name])
                except ValidationError as error:
                    raise Failed(f"{name} is invalid: {format_first_error(error)}") from None
                if _has_added_member(self._dump_value(name, bound.arguments[name]), params[name]):
                    raise Failed(f"{name} has a member without a decided value")
            elif parameter.default is None:
                bound.arguments[name] = None
            else:
                raise Failed(f"the function's parameter {name} has no decided value")
        return bound

    def start_call(self, effect: Effect) -> Any:
        """Call the function with the decided parameters. An async one returns its coroutine."""
        bound = self._parse_params(effect.params)
        check_deadline(effect)
        return self.function(*bound.args, **bound.kwargs)

    def encode_result(self, result: Any) -> Done:
        """Convert the function's return value to what is reported."""
        if isinstance(result, Done):
            return replace(result, result=TypeAdapter(Any).dump_python(result.result, mode="json"))
        return Done(result=self._dump_value("return", result))

    def parse_result(self, result: ToolResult) -> Any:
        """Convert a succeeded action's result to the return type, or raise `ValidationError`."""
        if get_type_hints(self.function).get("return") is Done:
            return Done(result.object, result.value)
        return self._parse_value("return", result.value)


def find_function_tool(function: object) -> FunctionTool | None:
    """Return the tool of a function that `remit.govern` decorates, or None for any other object."""
    tool = getattr(function, TOOL_ATTRIBUTE, None) if inspect.isfunction(function) else None
    return tool if isinstance(tool, FunctionTool) else None
