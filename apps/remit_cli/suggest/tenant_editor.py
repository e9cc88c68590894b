"""Applies a suggestion to the text of a tenant's YAML file."""

from typing import NamedTuple

from remit_cli.suggest.yaml_editor import YamlEditor
from remit_contracts.types import Json, Model
from remit_rules.json_values import JsonPath
from remit_rules.suggestion.drafting import Change, Suggestion

# The length of a path such as `roles.clerk.tools`.
_TOOLS_PATH_LENGTH = 3


class Finding(Model):
    """What was changed at `place` in the configuration, or why nothing was."""

    place: str
    detail: str


class EditedText(NamedTuple):
    """A tenant's YAML text with the `changes` of a suggestion, and without its `omissions`."""

    text: str
    changes: list[Finding]
    omissions: list[Finding]


def _create_finding(path: JsonPath, detail: str) -> Finding:
    return Finding(place=".".join(map(str, path)), detail=detail)


def _expand_tool_lists(
    editor: YamlEditor, document: Json, changes: list[Change]
) -> tuple[YamlEditor, set[JsonPath]]:
    """Replace the tool lists that `changes` may concern with an entry for each of their tools.

    Removing a tool's own entry would otherwise give it a list's permission. Return an editor for
    the new text, and the paths of the mappings whose lists could not be replaced.
    """
    removals = {}
    blocked_paths = set()
    for change in changes:
        path = change.path[:_TOOLS_PATH_LENGTH]
        keys = editor.list_keys(path)
        if path[-1] != "tools" or len(path) < _TOOLS_PATH_LENGTH:
            continue
        section, name, _ = path
        entries = document[section][name]["tools"]
        removal: dict[str, Json] = {key: None for key in keys if key not in entries}
        limits_own_entry = change.path != path and change.path[_TOOLS_PATH_LENGTH] in keys
        if not removal or limits_own_entry:
            continue
        if editor.can_patch(path, removal):
            editor.add_patch(path, {key: entries[key] for key in entries if key not in keys})
            removals[path] = removal
        else:
            blocked_paths.add(path)
    if not removals:
        return editor, blocked_paths
    editor = YamlEditor(editor.render_text())
    for path, removal in removals.items():
        editor.add_patch(path, removal)
    return YamlEditor(editor.render_text()), blocked_paths


def apply_suggestion(text: str, document: Json, suggestion: Suggestion) -> EditedText:
    """Make each change that affects only its own place in `text`, the source of `document`."""
    editor, blocked_paths = _expand_tool_lists(YamlEditor(text), document, suggestion.changes)
    changes = []
    omissions = [_create_finding(*omission) for omission in suggestion.omissions]
    for path, patch, description in suggestion.changes:
        if path not in blocked_paths and editor.add_patch(path, patch):
            changes.append(_create_finding(path, description))
        else:
            detail = f"a YAML anchor shares its text; by hand, {description}"
            omissions.append(_create_finding(path, detail))
    return EditedText(editor.render_text(), changes, omissions)
