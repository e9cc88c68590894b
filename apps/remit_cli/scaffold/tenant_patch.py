"""Changes settings in the text of a tenant's file, and keeps its comments and its layout."""

import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile

from remit import RemitError
from remit_cli.scaffold.tool_merge import ABSENT, SettingPath
from remit_cli.suggest.yaml_editor import WholeValue, YamlEditor
from remit_contracts.types import Json


def _nest_value(path: SettingPath, value: Json) -> Json:
    for key in reversed(path):
        value = {key: value}
    return value


def _build_unpatchable_error(path: SettingPath) -> RemitError:
    return RemitError(
        f"{'.'.join(path)} cannot be changed alone, because a YAML anchor shares its text; "
        "write that mapping out in full. Nothing was written"
    )


def patch_tenant_text(text: str, document: Json, values_by_path: dict[SettingPath, Json]) -> str:
    """Return `text`, the source of `document`, with each value set. `ABSENT` removes a setting."""
    editor = YamlEditor(text, uses_block_style=True)
    # The values below a mapping that does not exist yet are written together with it.
    new_mappings: dict[SettingPath, Json] = {}
    patches: dict[SettingPath, Json] = {}
    for path, value in values_by_path.items():
        if value is ABSENT:
            continue
        parent = document
        for depth, key in enumerate(path[:-1], 1):
            parent = parent.get(key)
            if parent is None:
                mapping = new_mappings.setdefault(path[:depth], {})
                for inner_key in path[depth:-1]:
                    mapping = mapping.setdefault(inner_key, {})
                mapping[path[-1]] = value
                break
        else:
            patches[path] = value
    for path, value in (patches | new_mappings).items():
        if not editor.add_patch((), _nest_value(path, WholeValue(value))):
            raise _build_unpatchable_error(path)

    removed_paths = [path for path, value in values_by_path.items() if value is ABSENT]
    if not removed_paths:
        return editor.render_text()
    editor = YamlEditor(editor.render_text())
    for path in removed_paths:
        parent_path = path[:-1]
        keys = editor.list_keys(parent_path)
        # A block mapping without entries would be read as null.
        if keys and all(values_by_path.get((*parent_path, key)) is ABSENT for key in keys):
            patch = _nest_value(parent_path, WholeValue({}))
        else:
            patch = _nest_value(path, None)
        if not editor.add_patch((), patch):
            raise _build_unpatchable_error(path)
    return editor.render_text()


def replace_text_file(path: Path, text: str) -> None:
    """Replace the content of `path` atomically, and keep its mode and its line endings."""
    target = path.resolve()
    newline = "\r\n" if b"\r\n" in target.read_bytes() else "\n"
    with NamedTemporaryFile(
        "w", encoding="utf-8", newline=newline, dir=target.parent, delete=False
    ) as file:
        file.write(text)
    shutil.copymode(target, file.name)
    Path(file.name).replace(target)
