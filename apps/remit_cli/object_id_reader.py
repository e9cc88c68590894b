"""Reads a business system's list of objects: one id per line, or some columns of a CSV file."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from remit import RemitError
from remit_cli.options import read_input_file

_DELIMITERS = ",;\t|"
_BYTE_ORDER_MARK = "\ufeff"
_ZERO_WIDTH_SPACE = "\u200b"
_MAX_ID_CHARACTERS = 255
# A spreadsheet rounds a long numeric id to this form, such as 1.23457E+17.
_SCIENTIFIC_NOTATION = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+")


class Row(NamedTuple):
    """The cells of one row in the requested columns. A cell that the row lacks is empty."""

    line_number: int
    cells: list[str]
    has_extra_cells: bool = False


def read_object_ids(path: Path, column: str | None) -> list[str]:
    """Return the distinct, non-empty ids in a file, in order of first occurrence.

    With `column`, the file is CSV, and that column holds the ids. Otherwise each line is one id.
    """
    text = read_text(path)
    if column:
        rows = parse_columns(path, text, [column])
    else:
        lines = enumerate(text.split("\n"), start=1)
        rows = [Row(number, [_strip_cell(line)]) for number, line in lines]
    object_ids = []
    for line_number, (object_id,), _ in rows:
        validate_object_id(object_id, f"{path}:{line_number}", is_whole_line=not column)
        if object_id:
            object_ids.append(object_id)
    return list(dict.fromkeys(object_ids))


def read_text(path: Path) -> str:
    """Read a UTF-8 file, and convert each of its line endings to a line feed."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_input_file(path)), "utf-8-sig").read()
    except UnicodeError:
        raise RemitError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None


def parse_columns(path: Path, text: str, columns: Sequence[str]) -> list[Row]:
    """Return the rows of CSV `text` that are not blank, whatever its delimiter."""
    for delimiter in _DELIMITERS:
        try:
            rows = _parse_rows(path, text, columns, delimiter)
        except csv.Error as error:
            raise RemitError(f"{path}: this is not valid CSV: {error}") from None
        if rows is not None:
            return rows
    names = " and one called ".join(dict.fromkeys(columns))
    raise RemitError(f"{path}: no row has a column called {names}")


def _parse_rows(path: Path, text: str, columns: Sequence[str], delimiter: str) -> list[Row] | None:
    """Return the rows below the header, or None if there is no header.

    The header is the first row that has every heading. A repeated header is skipped.
    """
    headings = [_normalize_heading(column) for column in columns]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for values in reader:
        header = [_normalize_heading(value) for value in values]
        if set(headings) <= set(header):
            break
    else:
        return None
    for column, heading in zip(columns, headings, strict=True):
        if header.count(heading) > 1:
            raise RemitError(f"{path}:{reader.line_num}: several columns are called {column}")

    indexes = [header.index(heading) for heading in headings]
    rows = []
    for values in reader:
        cells = [_strip_cell(values[index]) if index < len(values) else "" for index in indexes]
        is_header = [_normalize_heading(cell) for cell in cells] == headings
        if any(map(_strip_cell, values)) and not is_header:
            rows.append(Row(reader.line_num, cells, any(values[len(header) :])))
    return rows


def _strip_cell(text: str) -> str:
    return text.strip().strip(_ZERO_WIDTH_SPACE)


def _normalize_heading(text: str) -> str:
    words = text.strip(_BYTE_ORDER_MARK + _ZERO_WIDTH_SPACE).split()
    return " ".join(words).casefold()


def reject_rounded_id(text: str, location: str) -> None:
    """Raise `RemitError` if `text` is a long number that a spreadsheet has rounded."""
    if _SCIENTIFIC_NOTATION.fullmatch(text):
        raise RemitError(
            f"{location}: a spreadsheet has rounded an id to {text}; export that column as text"
        )


def validate_object_id(object_id: str, location: str, *, is_whole_line: bool = False) -> None:
    """Raise `RemitError` if `object_id` cannot be what the business system exported."""
    if is_whole_line and any(delimiter in object_id for delimiter in _DELIMITERS):
        raise RemitError(
            f"{location}: this line has several columns; name the one with the ids in --column"
        )
    reject_rounded_id(object_id, location)
    if not object_id.isprintable() or len(object_id) > _MAX_ID_CHARACTERS:
        raise RemitError(
            f"{location}: an id is one line of at most {_MAX_ID_CHARACTERS} printable characters; "
            "is this UTF-8 text?"
        )
