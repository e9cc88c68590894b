"""Reads the list of objects for `remit settle --from`, and checks any claim that it is complete."""

import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from remit import RemitError
from remit_cli.object_id_reader import (
    parse_columns,
    read_text,
    reject_rounded_id,
    validate_object_id,
)
from remit_cli.settlement_plan import ListedObject, ObjectList, Period
from remit_contracts import limits
from remit_contracts.types import get_current_time


class Completeness(NamedTuple):
    """A person's statement that the system has exactly `row_count` objects in `period`."""

    row_count: int
    period: Period


def read_object_list(
    path: Path, id_column: str, match_options: Sequence[str], completeness: Completeness | None
) -> ObjectList:
    """Read a CSV file. Each of `match_options` is `FIELD=COLUMN`, or one name for both."""
    pairs = [option.partition("=") for option in match_options]
    fields = [field.strip() for field, _, _ in pairs]
    columns = [column or field for field, _, column in pairs]
    text = read_text(path)
    objects = []
    for row in parse_columns(path, text, [id_column, *columns]):
        location = f"{path}:{row.line_number}"
        object_id, *values = row.cells
        if row.has_extra_cells:
            raise RemitError(
                f"{location}: this row has more cells than the header; quote its values"
            )
        validate_object_id(object_id, location)
        reject_rounded_id(values[0], location)
        values = [unicodedata.normalize("NFC", value) for value in values]
        objects.append(ListedObject(row.line_number, object_id, tuple(values)))
    # Pages of an export can overlap.
    distinct_objects = {(listed.object_id, listed.values): listed for listed in reversed(objects)}
    period = completeness.period if completeness else None
    object_list = ObjectList(fields, sorted(distinct_objects.values()), text, period)
    if completeness:
        _validate_completeness(path, object_list, completeness)
    return object_list


def _validate_completeness(path: Path, object_list: ObjectList, completeness: Completeness) -> None:
    saved_at = min(datetime.fromtimestamp(path.stat().st_mtime, UTC), get_current_time())
    if completeness.period.end > saved_at + timedelta(seconds=limits.CLOCK_SKEW_S):
        raise RemitError(
            f"{path} was saved at {saved_at:%Y-%m-%dT%H:%M:%SZ}, before --until; "
            "give the time of the export, or export the list again"
        )
    field = object_list.fields[0]
    for listed in object_list.objects:
        if not listed.object_id or not listed.values[0]:
            missing_name = field if listed.object_id else "object id"
            raise RemitError(
                f"{path}:{listed.line_number}: this row has no {missing_name}, so it could be any "
                "action's; delete it if you know that it is not, and do not count it in --rows"
            )
    object_count = len({listed.object_id for listed in object_list.objects})
    if object_count != completeness.row_count:
        raise RemitError(
            f"{path} has {object_count} objects, but --rows is {completeness.row_count}; "
            "check that the export has every page"
        )
    if object_list.objects and not object_list.objects_by_reference:
        raise RemitError(f"{path}: the column for {field} holds no action id; check --match")
