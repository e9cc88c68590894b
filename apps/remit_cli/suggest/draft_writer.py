"""Writes the draft of `remit suggest`, once it has passed every check."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile

from remit import Person, RemitError, TenantFiles
from remit_cli.recorded_history import compare_with_history, fetch_usage
from remit_cli.suggest.tenant_editor import Finding, apply_suggestion
from remit_contracts.evidence_schemas import WhatIfPage
from remit_contracts.types import Model, get_current_time, parse_duration
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_validation import InvalidConfigError, parse_tenant_config
from remit_rules.suggestion.drafting import suggest_changes
from remit_rules.suggestion.recorded_usage import RecordedUsage
from remit_rules.suggestion.verification import find_draft_problems

_ADMITTING_VERDICTS = {"allow", "needs_approval"}
_MAX_REPORTED_PROBLEMS = 10


class SuggestionReport(Model):
    """The output of `remit suggest`. `file` is None if there was nothing to change."""

    file: Path | None
    changes: list[Finding]
    omissions: list[Finding]
    examined: int
    unknowable: int = 0


def _compile_files(files: TenantFiles) -> CompiledTenantConfig:
    try:
        return CompiledTenantConfig(parse_tenant_config(files.document), "", 0)
    except InvalidConfigError as error:
        raise files.build_invalid_error(error.errors) from None


def find_changed_admissions(current: WhatIfPage, draft: WhatIfPage) -> Iterator[str]:
    """Yield each action that the two configurations decide differently.

    The draft may refuse, with any code, an action that was refused or that `current` refuses.
    """
    current_changes = {change.action: change for change in current.changes}
    draft_changes = {change.action: change for change in draft.changes}
    for action_id, change in (current_changes | draft_changes).items():
        current_verdict, draft_verdict = (
            changes[action_id].after if action_id in changes else change.before
            for changes in (current_changes, draft_changes)
        )
        was_admitted = {change.before, current_verdict} <= _ADMITTING_VERDICTS
        is_admitted = draft_verdict in _ADMITTING_VERDICTS
        if current_verdict != draft_verdict and (was_admitted or is_admitted):
            yield f"action {action_id} changes from {current_verdict} to {draft_verdict}"


def _refuse_problems(problems: Iterable[str]) -> None:
    if lines := list(problems)[:_MAX_REPORTED_PROBLEMS]:
        raise RemitError("\n".join(["the draft failed its checks, and was not written:", *lines]))


def write_narrower_draft(
    client: Person,
    files: TenantFiles,
    output_file: Path,
    since: datetime | None,
    min_actions: int,
    *,
    may_overwrite: bool,
) -> SuggestionReport:
    """Narrow `files` to their usage from `since` on, and write the result to `output_file`."""
    current = _compile_files(files)
    until = get_current_time()
    durations = [parse_duration(task.expires_in) for task in current.config.tasks.values()]
    actions, delegations = fetch_usage(
        client, files, since, until, max(durations, default=timedelta())
    )
    usage = RecordedUsage(actions, delegations)
    suggestion = suggest_changes(files.document, current, usage, min_actions)
    text, changes, omissions = apply_suggestion(
        files.path.read_text("utf-8-sig"), files.document, suggestion
    )
    if not changes:
        return SuggestionReport(file=None, changes=[], omissions=omissions, examined=len(actions))

    # The checks read the very text that is written, with the policy files beside it.
    with NamedTemporaryFile("w", encoding="utf-8", dir=files.path.parent, suffix=".yaml") as file:
        file.write(text)
        file.flush()
        draft_files = TenantFiles(file.name)
    _refuse_problems(find_draft_problems(current, _compile_files(draft_files), usage))
    comparison = compare_with_history(client, draft_files, since, until)
    if comparison.changes:
        # The current files may themselves differ from what was in force.
        baseline = compare_with_history(client, files, since, until)
        _refuse_problems(find_changed_admissions(baseline, comparison))
    with output_file.open("w" if may_overwrite else "x", encoding="utf-8") as stream:
        stream.write(text)
    return SuggestionReport(
        file=output_file,
        changes=changes,
        omissions=omissions,
        examined=len(actions),
        unknowable=comparison.unknowable,
    )
