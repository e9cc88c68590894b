"""Terminal output and prompts.

Text can come from an agent or a file, so its control characters are escaped. It can then neither
move the cursor nor forge a line of output.
"""

import json
import sys
from collections.abc import Iterable, Sequence

import typer
lazy from pydantic_core import to_jsonable_python
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

lazy from remit import RemitError
lazy from remit_contracts.types import Json, escape_invisible_characters

_SUCCESS_STATES = ("succeeded", "contained", "in_force")
_PENDING_STATES = ("accepted", "awaiting_approval", "executing", "unknown", "recorded", "fenced")
# Wide enough that Rich never truncates or wraps a cell.
_TABLE_WIDTH_COLUMNS = 10_000


def escape_control_characters(value: object) -> str:
    """Convert `value` to text, with a Python escape sequence for each invisible character."""
    return escape_invisible_characters(str(value), lambda character: ascii(character)[1:-1])


def get_state_style(state: str) -> str:
    """Return the Rich style for the state of an action, revocation or configuration."""
    if state in _SUCCESS_STATES:
        return "green"
    if state in _PENDING_STATES:
        return "yellow"
    return "red"


def print_line(text: object = "", style: str = "", *, to_stderr: bool = False) -> None:
    """Print one escaped line. Use `to_stderr` for text that is not part of the command's result."""
    console = Console(stderr=to_stderr, soft_wrap=True)
    console.print(Text(escape_control_characters(text), style))


def print_json(value: Json) -> None:
    """Print `value` as one line of JSON, and flush standard output."""
    print(json.dumps(to_jsonable_python(value)), flush=True)


def print_result(as_json: bool, value: Json, *lines: str) -> None:
    """Print a command's result: `value` if `as_json` is set, and otherwise `lines`."""
    if as_json:
        print_json(value)
        return
    for line in lines:
        print_line(line)


def format_cell(value: object) -> str:
    """Return the escaped text of a table cell, which is empty for None."""
    return "" if value is None else escape_control_characters(value)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. No cell is truncated, because most are ids to pass to another command."""
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        cells = [Text(format_cell(value)) for value in row]
        table.add_row(*cells)
    Console(width=_TABLE_WIDTH_COLUMNS).print(table)


def print_error(message: str, code: str | None, *, as_json: bool) -> None:
    """Print `message` to standard error and, if `as_json` is set, as JSON to standard output."""
    for line in message.split("\n"):
        print_line(line, "red", to_stderr=True)
    if as_json:
        print_json({"error": code or "error", "error_description": message})


def require_confirmation(question: str, *, is_confirmed: bool) -> None:
    """Abort the command unless `is_confirmed` is set or the user answers yes to `question`."""
    if is_confirmed:
        return
    if not sys.stdin.isatty():
        raise RemitError("there is no terminal to confirm on; pass --yes")
    typer.confirm(question, abort=True, err=True)


def prompt_for_option(question: str, option_name: str) -> str:
    """Prompt for the value of an omitted option, or raise `RemitError` if there is no terminal."""
    if not sys.stdin.isatty():
        raise RemitError(f"pass {option_name}: {question[0].lower()}{question[1:]}")
    return str(typer.prompt(question, err=True)).strip()
