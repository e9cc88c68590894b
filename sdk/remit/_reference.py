"""Generates the SDK reference from the public names' signatures and docstrings.

Run `python -m remit._reference docs/sdk-reference.md`. It needs every extra.
"""

import importlib
import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from remit.transport import SyncClient, sync_or_async_method

_MODULE_NAMES = (
    "remit",
    "remit.langgraph",
    "remit.pydantic_ai",
    "remit.openai_agents",
    "remit.a2a",
)
_PROJECT_PACKAGES = ("remit", "remit_contracts")
# Each of these classes is rendered with only the members in which it differs from the other.
_SYNC_CLASS_NAMES = {"AsyncAgent": "Agent", "AsyncPerson": "Person", "AsyncOutcome": "Outcome"}
# Only the SDK constructs these classes, so their constructors are not shown.
_CLASSES_WITHOUT_CONSTRUCTOR = ("Outcome", "AsyncOutcome")
_SECTION_HEADINGS = ("Args:", "Attributes:", "Returns:", "Raises:")
# Markdown heading levels.
_MODULE_LEVEL = 2
_DEFINITION_LEVEL = 3
_MEMBER_LEVEL = 4

_MAX_LINE_LENGTH = 100
_INDENT = "    "
_INTRODUCTION = "`make generate` writes this page from the SDK's docstrings."


@dataclass(frozen=True)
class Entry:
    """One module, class, function or class member in the reference."""

    name: str
    heading_level: int
    signature: str
    docstring: str


class _SourceText(str):
    """An annotation that `inspect` prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _is_project_class(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _PROJECT_PACKAGES


def _get_docstring(target: object) -> str:
    """Return the object's own docstring. Unlike `inspect.getdoc`, never inherit one."""
    return inspect.cleandoc(target.__doc__ or "")


def _format_call(prefix: str, parameters: list[str], suffix: str = "") -> str:
    """Format a signature on one line if it fits, or else with one parameter per line."""
    single_line = f"{prefix}({', '.join(parameters)}){suffix}"
    if len(single_line) <= _MAX_LINE_LENGTH:
        return single_line
    lines = [f"{_INDENT}{parameter}," for parameter in parameters]
    return "\n".join([f"{prefix}(", *lines, f"){suffix}"])


def _list_parameters(signature: inspect.Signature) -> list[str]:
    """Return the text of each parameter but `self`, with the markers `/` and `*`."""
    parameters = [
        parameter.replace(annotation=_SourceText(parameter.annotation))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    # With a width of 0, the first and last lines hold only the parentheses.
    lines = inspect.Signature(parameters).format(max_width=0).splitlines()[1:-1]
    return [line.strip().removesuffix(",") for line in lines if line.strip()]


def _format_function(prefix: str, function: Callable[..., Any], outcome_name: str = "") -> str:
    signature = inspect.signature(function, annotation_format=Format.STRING)
    return_type = signature.return_annotation
    if return_type == "O":  # The type parameter of `BaseAgent` and `BasePerson`.
        return_type = outcome_name
    return _format_call(prefix, _list_parameters(signature), f" -> {return_type}")


def _format_constructor(name: str, cls: type[Any]) -> str:
    if issubclass(cls, BaseModel):
        fields = []
        for field_name, field in cls.model_fields.items():
            fields.append(field_name if field.is_required() else f"{field_name}={field.default!r}")
        return _format_call(f"class {name}", ["*", *fields])
    if name in _CLASSES_WITHOUT_CONSTRUCTOR or not inspect.isfunction(cls.__init__):
        bases = [base.__name__ for base in cls.__bases__ if issubclass(base, Exception)]
        return f"class {name}({', '.join(bases)})" if bases else f"class {name}"
    signature = inspect.signature(cls.__init__, annotation_format=Format.STRING)
    return _format_call(f"class {name}", _list_parameters(signature))


def _get_members(cls: type) -> dict[str, object]:
    """Return the public attributes that Remit's own classes define for `cls`, by name."""
    members: dict[str, object] = {}
    for base in filter(_is_project_class, cls.__mro__):
        for name, member in vars(base).items():
            if not name.startswith(("_", "model_")):
                members.setdefault(name, member)
    return members


def _describe_member(cls: type, name: str, member: object) -> tuple[str, str] | None:
    """Return the signature and docstring of a method or property, or None for other attributes."""
    if isinstance(member, property | cached_property):
        getter: Any = member.fget if isinstance(member, property) else member.func
        annotations = inspect.get_annotations(getter, format=Format.STRING)
        return f"{name}: {annotations['return']}", _get_docstring(member)
    function = getattr(cls, name)
    if not inspect.isroutine(function):
        return None
    is_async = inspect.iscoroutinefunction(function)
    if isinstance(member, sync_or_async_method):
        is_async = not issubclass(cls, SyncClient)
    prefix = f"async def {name}" if is_async else f"def {name}"
    outcome_name = "AsyncOutcome" if is_async else "Outcome"
    signature = _format_function(prefix, function, outcome_name)
    if isinstance(member, classmethod):
        signature = f"@classmethod\n{signature}"
    return signature, _get_docstring(function)


def _list_class_entries(module: ModuleType, name: str, cls: type) -> Iterator[Entry]:
    yield Entry(name, _DEFINITION_LEVEL, _format_constructor(name, cls), _get_docstring(cls))
    shared_members: dict[str, object] = {}
    if name in _SYNC_CLASS_NAMES:
        shared_members = _get_members(getattr(module, _SYNC_CLASS_NAMES[name]))
    for member_name, member in sorted(_get_members(cls).items()):
        if shared_members.get(member_name) is member:
            continue
        description = _describe_member(cls, member_name, member)
        if description:
            yield Entry(f"{name}.{member_name}", _MEMBER_LEVEL, *description)


def _list_public_names(module: ModuleType) -> list[str]:
    """Return `__all__`, or else the public classes and functions that the module defines."""
    if hasattr(module, "__all__"):
        return list(module.__all__)
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]


def list_entries() -> Iterator[Entry]:
    """Yield every entry of the reference, in the order of the page."""
    for module_name in _MODULE_NAMES:
        module = importlib.import_module(module_name)
        yield Entry(module_name, _MODULE_LEVEL, "", _get_docstring(module))
        for name in _list_public_names(module):
            value = getattr(module, name)
            if inspect.isclass(value):
                yield from _list_class_entries(module, name, value)
            else:
                keyword = "async def" if inspect.iscoroutinefunction(value) else "def"
                signature = _format_function(f"{keyword} {name}", value)
                yield Entry(name, _DEFINITION_LEVEL, signature, _get_docstring(value))


def _render_paragraph(paragraph: str) -> str:
    """Render a paragraph of a docstring. A section such as `Args:` becomes a list."""
    heading, _, body = paragraph.partition("\n")
    if heading not in _SECTION_HEADINGS:
        return paragraph
    if heading == "Returns:":
        return f"**{heading}** {' '.join(body.split())}"
    lines = [f"**{heading}**", ""]
    # An item starts at one level of indentation, and continues at two.
    for item in re.split(rf"\n{_INDENT}(?! )", body):
        name, _, description = " ".join(item.split()).partition(": ")
        lines.append(f"- `{name}`: {description}")
    return "\n".join(lines)


def render_reference() -> str:
    """Return the reference as Markdown."""
    blocks = ["# SDK reference", _INTRODUCTION]
    for entry in list_entries():
        blocks.append(f"{'#' * entry.heading_level} `{entry.name}`")
        if entry.signature:
            blocks.append(f"```python\n{entry.signature}\n```")
        blocks += map(_render_paragraph, entry.docstring.split("\n\n"))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render_reference(), "utf-8")
