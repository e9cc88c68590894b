"""Adds a drafted system to an existing tenant, or refreshes the tools of one that it has."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

from remit import RemitError
from remit.tenant_files import TenantSource
from remit_cli.scaffold import tool_access
from remit_cli.scaffold.addition_report import AdditionReport, SettingChange
from remit_cli.scaffold.draft_record import DraftRecord, ToolFilter, digest_source, load_records
from remit_cli.scaffold.draft_secrets import rename_secrets, store_secrets
from remit_cli.scaffold.local_bridges import register_server, select_bridge_url
from remit_cli.scaffold.tenant_patch import patch_tenant_text, replace_text_file
from remit_cli.scaffold.tenant_writer import SYSTEM_NAME, TASK_NAME, Draft
from remit_cli.scaffold.tool_merge import (
    ABSENT,
    Difference,
    SettingPath,
    format_value,
    iterate_differences,
    merge_setting,
    merge_tool,
)
from remit_cli.scaffold.upstream import is_http_url
from remit_cli.tenant_validation import load_tenant_config
from remit_contracts.suggestions import describe_choices
from remit_contracts.types import Json
from remit_rules.config_validation import InvalidConfigError, parse_tenant_config

# Leaves room for the suffix of a further system or secret.
_MAX_DERIVED_NAME_CHARACTERS = 30
_RUNNERS = ("npx", "uvx", "uv", "run", "node", "python", "python3", "docker")


@dataclass(frozen=True)
class AdditionOptions:
    """The options of `remit add`. Each that is None comes from the system's record or a default."""

    source: str
    system: str | None = None
    filter: ToolFilter | None = None
    task: str | None = None
    approval_rule: str | None = None


def _derive_system_name(source: str) -> str:
    """Return a name from the host of a URL, or from the file or program that `source` names."""
    if is_http_url(source):
        text = urlsplit(source).hostname or ""
    else:
        words = [source] if Path(source).is_file() else source.split()
        names = (Path(word).name for word in words if not word.startswith("-"))
        program = next((name for name in names if name not in _RUNNERS), "")
        text = re.sub(r"\.(json|ya?ml|py|js)$|(?<=.)@.*", "", program)
    name = re.sub("[^a-z0-9]+", "-", text.lower())[:_MAX_DERIVED_NAME_CHARACTERS]
    return name.strip("-") or SYSTEM_NAME


def _describe_difference(difference: Difference) -> SettingChange:
    path, before, after = difference
    return SettingChange(".".join(path), format_value(before), format_value(after))


class SystemAddition:
    """Computes and validates the changes that `draft` makes to a tenant. `write_files` saves them.

    Raises:
        RemitError: The tenant is invalid, or would become invalid.
    """

    def __init__(self, tenant_path: Path, draft: Draft, options: AdditionOptions) -> None:
        self._config = load_tenant_config(tenant_path)
        source = TenantSource(tenant_path, requires_variables=False)
        self._file = source.path
        self._document = source.document
        self._options = options
        self._draft = draft
        records = load_records(self._file.parent)
        self._name = options.system or self._find_system_name(records)
        record = records.get(self._name)
        is_current = record is not None and self._is_record_current(record, self._name)
        self._record = record if record and is_current else DraftRecord()
        self._filter = options.filter or self._record.filter
        if options.filter:
            options.filter.check_patterns(draft)

        self.report = AdditionReport(self._name, left_out=draft.skipped_operations)
        self._values: dict[SettingPath, Json] = {}
        self._drafted_tools = dict(self._record.tools)
        self._renamed_tools = dict(self._record.renamed)
        self._new_systems: dict[str, Json] = {}
        self._new_policies: dict[str, str] = {}
        self._task_name = self._select_task()
        self._merge_tools()
        self._refresh_instructions()
        if self.report.added:
            self._grant_new_tools()
        self._text = self._render_valid_text() if self._values else None

    def write_files(self, token: str | None) -> None:
        """Write the tenant's files, the record of the draft, and the secret of a new system."""
        directory = self._file.parent
        for file_name, text in self._new_policies.items():
            (directory / file_name).write_text(text, "utf-8")
        if self._text is not None:
            replace_text_file(self._file, self._text)
        record = DraftRecord(
            source_digest=digest_source(self._options.source),
            filter=self._filter,
            task=self._task_name,
            renamed=self._renamed_tools,
            instructions=self._draft.settings.get("instructions"),
            tools=self._drafted_tools,
        )
        record.save(directory, self._name)
        self.report.notes += store_secrets(
            self._draft, self._new_systems, self._config.tenant, token, self._name
        )
        if self._draft.needs_bridge and self._name in self._new_systems:
            url = self._new_systems[self._name]["url"]
            note = register_server(self._config.tenant, self._name, self._options.source, url)
            self.report.notes.append(note)

    def _is_record_current(self, record: DraftRecord, name: str) -> bool:
        """Return False if the user has since removed the system of `record`."""
        system_names = {name, *(tool["system"] for tool in record.tools.values())}
        return not system_names.isdisjoint(self._config.systems)

    def _find_system_name(self, records: dict[str, DraftRecord]) -> str:
        source_digest = digest_source(self._options.source)
        for name, record in records.items():
            if record.source_digest == source_digest and self._is_record_current(record, name):
                return name
        name = _derive_system_name(self._options.source)
        if name in self._config.systems:
            raise RemitError(
                f"the tenant has a system {name} from another source; pass `--system {name}` to "
                "refresh it from this one, or --system with a new name"
            )
        return name

    def _select_task(self) -> str | None:
        tasks = self._config.tasks
        name = self._options.task or self._record.task or TASK_NAME
        if name not in tasks and self._options.task:
            raise RemitError(f"--task {name} is no task template: {describe_choices(name, tasks)}")
        return name if name in tasks else None

    def _rename(self, drafted_name: str) -> str:
        """Return the tenant's name for one of the draft's systems or secrets."""
        return self._name + drafted_name.removeprefix(SYSTEM_NAME)

    def _find_tool_name(self, source_name: str, tool: Json) -> str:
        """Return the name that the tool has in the tenant, or a free name if it is new."""
        tools = self._config.tools
        if source_name in self._record.tools:
            return self._record.renamed.get(source_name, source_name)
        for name in (source_name, f"{self._name}.{source_name}"):
            if name not in tools or tools[name].system == tool["system"]:
                return name
            if tool.get("runs_in"):
                # The function would still request the other system's tool.
                raise RemitError(f"another system has the tool {name}; rename it in `remit.govern`")
        raise RemitError(f"other systems have the tools {source_name} and {name}; use --exclude")

    def _merge_tools(self) -> None:
        systems = self._draft.build_systems()
        for source_name, drafted in self._filter.select_tools(self._draft).tools.items():
            tool = drafted | {"system": self._rename(drafted["system"])}
            name = self._find_tool_name(source_name, tool)
            was_removed = source_name in self._record.tools and name not in self._config.tools
            is_requested = self._options.filter and source_name in self._options.filter.include
            if was_removed and not is_requested:
                continue
            if name not in self._config.tools:
                self._values["tools", name] = tool
                self.report.added.append(name)
            elif not self._refresh_tool(name, self._record.tools.get(source_name), tool):
                continue
            self._drafted_tools[source_name] = tool
            if name != source_name:
                self._renamed_tools[source_name] = name
            self._add_system(tool["system"], systems[drafted["system"]])
            self._pin_tool(tool)
        for source_name in self._record.tools.keys() - self._draft.tools.keys():
            name = self._record.renamed.get(source_name, source_name)
            if name in self._config.tools:
                self.report.missing.append(name)
        self.report.missing.sort()

    def _refresh_tool(self, name: str, base: Json, drafted: Json) -> bool:
        """Merge `drafted` into the tenant's tool. Return False if that would lose an edit."""
        edited = self._document["tools"][name]
        path = ("tools", name)
        merged = merge_tool(base, edited, drafted)
        for conflict in merged.conflicts:
            located = conflict._replace(path=(*path, *conflict.path))
            self.report.kept.append(_describe_difference(located))
        # If the parameter was renamed, its successor would lack the user's restrictions.
        if any(
            conflict.path[:-1] == ("params",) and conflict.after is ABSENT
            for conflict in merged.conflicts
        ):
            self.report.not_refreshed.append(name)
            return False
        for difference in iterate_differences(edited, merged.settings, path):
            self._values[difference.path] = difference.after
            self.report.changed.append(_describe_difference(difference))
        return True

    def _refresh_instructions(self) -> None:
        """Merge the server's `instructions` into those of a system that the tenant already has."""
        if self._name not in self._config.systems:
            return
        path = ("systems", self._name, "instructions")
        edited = self._document["systems"][self._name].get("instructions", ABSENT)
        drafted = self._draft.settings.get("instructions", ABSENT)
        merged, conflicts = merge_setting(
            path, self._record.instructions or ABSENT, edited, drafted
        )
        self.report.kept += map(_describe_difference, conflicts)
        if merged != edited:
            self._values[path] = merged
            self.report.changed.append(_describe_difference(Difference(path, edited, merged)))

    def _add_system(self, name: str, drafted: Json) -> None:
        """Add a system that the tenant lacks. The settings of any other are the user's."""
        if name in self._config.systems or name in self._new_systems:
            return
        system = {key: value for key, value in drafted.items() if key != "mcp"}
        if "credential" in system:
            system["credential"] = rename_secrets(system["credential"], self._rename)
        if self._draft.needs_bridge:
            system["url"] = self._select_bridge_url()
        if not self._new_systems:
            self.report.notes += self._draft.notes
        self._new_systems[name] = system
        self._values["systems", name] = system

    def _select_bridge_url(self) -> str:
        """Return a URL whose port no system or agent of the tenant has."""
        urls = [system.url for system in self._config.systems.values()]
        urls += [agent.audience for agent in self._config.agents.values()]
        return select_bridge_url(urls)

    def _pin_tool(self, tool: Json) -> None:
        mcp_name = tool.get("call", {}).get("mcp")
        if mcp_name is None:
            return
        pin = self._draft.pins[mcp_name]
        if tool["system"] in self._new_systems:
            self._new_systems[tool["system"]].setdefault("mcp", {})[mcp_name] = pin
            return
        path = ("systems", tool["system"], "mcp", mcp_name)
        current_pin = self._config.systems[tool["system"]].mcp.get(mcp_name)
        if current_pin != pin:
            self._values[path] = pin
        if current_pin not in (None, pin):
            self.report.changed.append(_describe_difference(Difference(path, current_pin, pin)))

    def _grant_new_tools(self) -> None:
        if self._task_name is None:
            self.report.notes.append(
                "No task has the new tools. Add them to a task template, to roles and to a policy. "
                "With --task NAME, `remit add` does that as it adds them."
            )
            return
        rule_name = tool_access.select_approval_rule(self._config, self._options.approval_rule)
        granted_names = []
        policy_texts: dict[str, str] = {}
        for name in self.report.added:
            system_name = self._values["tools", name]["system"]
            if tool_access.has_drafted_policies(self._config, system_name, rule_name):
                granted_names.append(name)
            elif system_name in self._new_systems:
                granted_names.append(name)
                policy_texts[system_name] = tool_access.render_system_policies(
                    system_name, rule_name
                )
            else:
                self.report.notes.append(
                    f"No task has {name}, because your own policies may not hold it for approval."
                )
        if policy_texts:
            self._add_policy_file("\n".join(policy_texts.values()))
        for path in tool_access.list_permission_paths(
            self._config, self._task_name, rule_name, granted_names
        ):
            self._values[path] = {}

    def _add_policy_file(self, text: str) -> None:
        file_name = f"{self._name}.cedar"
        if (self._file.parent / file_name).exists():
            raise RemitError(f"{file_name} exists already; choose another name with --system")
        self._new_policies[file_name] = text
        self._values["policies",] = [*self._document["policies"], file_name]

    def _render_valid_text(self) -> str:
        """Return the new text of the tenant's file, once that very text has passed validation."""
        old_text = self._file.read_text("utf-8-sig")
        text = patch_tenant_text(old_text, self._document, self._values)
        directory = self._file.parent
        with NamedTemporaryFile("w", encoding="utf-8", dir=directory, suffix=".yaml") as file:
            file.write(text)
            file.flush()
            source = TenantSource(file.name, requires_variables=False)
        source.document["policies"] |= self._new_policies
        # The new policy files are not written yet.
        problems = [
            error.message for error in source.errors if error.file.name not in self._new_policies
        ]
        try:
            parse_tenant_config(source.document)
        except InvalidConfigError as invalid:
            problems += [
                f"{'.'.join(map(str, error.place))}: {error.message}" for error in invalid.errors
            ]
        if problems:
            heading = "the tenant would become invalid, so nothing was written:"
            raise RemitError("\n".join([heading, *problems]))
        self.report.files = [self._file, *(directory / name for name in self._new_policies)]
        return text
