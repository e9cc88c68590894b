"""Merges a source's changes to a tool with the user's edits to it."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from remit_cli.scaffold.tenant_writer import abbreviate_field
from remit_contracts.types import Json

type SettingPath = tuple[str, ...]

ABSENT = object()
# Without a record, a missing one of these may have been removed deliberately.
_TRUST_SETTINGS = ("kind", "idempotent")


class Difference(NamedTuple):
    """A setting's value before and after a change. Either can be `ABSENT`."""

    path: SettingPath
    before: Json
    after: Json


class MergedTool(NamedTuple):
    """A tool's new settings.

    In each of `conflicts`, `before` is the user's value, which was kept, and `after` the source's.
    """

    settings: dict[str, Json]
    conflicts: list[Difference]


def _is_equal(left: Json, right: Json) -> bool:
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_is_equal(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_is_equal, left, right, strict=True))
    # A fraction in a tenant's file is read as its text.
    if isinstance(left, float) or isinstance(right, float):
        return str(left) == str(right)
    return bool(left == right)


def iterate_differences(before: Json, after: Json, path: SettingPath = ()) -> Iterator[Difference]:
    """Yield the innermost settings in which `before` and `after` differ."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from iterate_differences(
                before.get(key, ABSENT), after.get(key, ABSENT), (*path, key)
            )
    elif not _is_equal(before, after):
        yield Difference(path, before, after)


def format_value(value: Json) -> str:
    """Return a setting's value for a report."""
    return "nothing" if value is ABSENT else json.dumps(value, ensure_ascii=False)


def _merge_values(
    base: Json, edited: Json, drafted: Json, path: SettingPath, conflicts: list[Difference]
) -> Json:
    if _is_equal(base, drafted) or _is_equal(edited, drafted):
        return edited
    if isinstance(edited, dict) and isinstance(drafted, dict):
        base_entries = base if isinstance(base, dict) else {}
        merged = {}
        for key in edited | drafted:
            values = (entries.get(key, ABSENT) for entries in (base_entries, edited, drafted))
            base_value, edited_value, drafted_value = values
            merged[key] = _merge_values(
                base_value, edited_value, drafted_value, (*path, key), conflicts
            )
        return {key: value for key, value in merged.items() if value is not ABSENT}
    if _is_equal(base, edited):
        return drafted
    conflicts.append(Difference(path, edited, drafted))
    return edited


def _expand_params(tool: dict[str, Json]) -> dict[str, Json]:
    params = tool.get("params", {})
    expanded = {
        name: {"type": param} if isinstance(param, str) else param for name, param in params.items()
    }
    return tool | {"params": expanded} if "params" in tool else tool


def merge_tool(
    base: dict[str, Json] | None, edited: dict[str, Json], drafted: dict[str, Json]
) -> MergedTool:
    """Apply the changes from `base` to `drafted`, except where `edited` also differs from `base`.

    Without `base`, every setting of `edited` counts as the user's.
    """
    if base is None:
        base = {key: drafted[key] for key in _TRUST_SETTINGS if key in drafted}
    conflicts: list[Difference] = []
    merged = _merge_values(
        _expand_params(base), _expand_params(edited), _expand_params(drafted), (), conflicts
    )
    if "params" in merged:
        edited_params = edited.get("params", {})
        params = {
            name: param if isinstance(edited_params.get(name), dict) else abbreviate_field(param)
            for name, param in merged["params"].items()
        }
        merged = merged | {"params": params}
    return MergedTool(merged, conflicts)


def merge_setting(
    path: SettingPath, base: Json, edited: Json, drafted: Json
) -> tuple[Json, list[Difference]]:
    """Return the merged value of one setting, and its conflicts. Each value can be `ABSENT`."""
    conflicts: list[Difference] = []
    return _merge_values(base, edited, drafted, path, conflicts), conflicts
