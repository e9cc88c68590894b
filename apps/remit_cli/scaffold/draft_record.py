"""Records what was last drafted for a system, so that a refresh can recognize the user's edits."""

import dataclasses
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from remit import RemitError
from remit_cli.options import read_input_file
from remit_cli.scaffold.tenant_writer import Draft
from remit_contracts.canonical_json import digest_bytes
from remit_contracts.suggestions import describe_choices
from remit_contracts.types import Json, Model, format_first_error

_RECORDS_DIRECTORY = "drafted"


class ToolFilter(Model):
    """Glob patterns for the names that a source gives its tools."""

    include: list[str] = []
    exclude: list[str] = []

    def is_selected(self, name: str) -> bool:
        """Return whether `name` matches `include`, if that is set, and does not match `exclude`."""
        is_included = not self.include or any(fnmatchcase(name, glob) for glob in self.include)
        return is_included and not any(fnmatchcase(name, glob) for glob in self.exclude)

    def check_patterns(self, draft: Draft) -> None:
        """Raise `RemitError` if a pattern matches no tool, as a misspelled one would."""
        for option, globs in (("--include", self.include), ("--exclude", self.exclude)):
            for glob in globs:
                if not any(fnmatchcase(name, glob) for name in draft.tools):
                    choices = describe_choices(glob, draft.tools)
                    raise RemitError(f"{option} {glob} matches no tool: {choices}")

    def select_tools(self, draft: Draft) -> Draft:
        """Return a copy of `draft` with only the selected tools."""
        tools = {name: tool for name, tool in draft.tools.items() if self.is_selected(name)}
        if not tools:
            raise RemitError("--include and --exclude leave no tool")
        called_names = {tool.get("call", {}).get("mcp") for tool in tools.values()}
        pins = {name: pin for name, pin in draft.pins.items() if name in called_names}
        return dataclasses.replace(draft, tools=tools, pins=pins)


class DraftRecord(Model):
    """The content of `drafted/SYSTEM.json`.

    `tools` holds each tool as it was drafted, by the source's name for it. `renamed` holds the
    tenant's name for a tool, if that differs. `instructions` are the MCP server's, as drafted.
    """

    version: Literal[1] = 1
    source_digest: str = ""
    filter: ToolFilter = ToolFilter()
    task: str | None = None
    renamed: dict[str, str] = {}
    instructions: str | None = None
    tools: dict[str, Json] = {}

    def save(self, tenant_directory: Path, system_name: str) -> None:
        """Write the record of the system `system_name`."""
        path = tenant_directory / _RECORDS_DIRECTORY / f"{system_name}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(self.model_dump_json(indent=1) + "\n", "utf-8")


def digest_source(source: str) -> str:
    """Return what identifies `source` in a record. A URL or a command can contain a secret."""
    return digest_bytes(source.encode(errors="surrogateescape"))


def load_records(tenant_directory: Path) -> dict[str, DraftRecord]:
    """Return the records beside a tenant's file, by system name."""
    records = {}
    for path in sorted((tenant_directory / _RECORDS_DIRECTORY).glob("*.json")):
        try:
            records[path.stem] = DraftRecord.model_validate_json(read_input_file(path))
        except ValidationError as error:
            raise RemitError(
                f"{path} is not the record of a draft ({format_first_error(error)}); "
                "restore it or delete it"
            ) from None
    return records
