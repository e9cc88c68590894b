"""The command that settles actions in doubt: one by hand, or many from a system's own list."""

import json
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from remit_cli.options import (
    JsonOption,
    LocalUserOption,
    NoteOption,
    TenantOption,
    YesOption,
    create_client,
    parse_time,
)
from remit_cli.output import (
    print_json,
    print_line,
    print_result,
    print_table,
    prompt_for_option,
    require_confirmation,
)
lazy from remit import Person, Refused, RemitError
lazy from remit_cli.object_list_reader import Completeness, read_object_list
lazy from remit_cli.settlement_plan import (
    ACTION_FIELD,
    ObjectList,
    Period,
    Settlement,
    get_field_value,
    plan_settlements,
)
lazy from remit_contracts.api_schemas import UnsettledAction
lazy from remit_contracts.canonical_json import digest_bytes
lazy from remit_contracts.error_codes import ErrorCode
lazy from remit_contracts.operations_wording import describe_doubt_cause
lazy from remit_contracts.wording import humanize_name

_LIST_PANEL = "Settling many actions from the system's list of objects"


def _define_list_option(*names: str, help: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=_LIST_PANEL, **options)


def settle_actions(
    action: Annotated[
        str | None, typer.Argument(help="Omit it to list the actions in doubt.")
    ] = None,
    is_applied: Annotated[
        bool | None, typer.Option("--applied/--not-applied", help="What the business system shows.")
    ] = None,
    object_id: Annotated[
        str | None, typer.Option("--object", help="The id of the object that the action created.")
    ] = None,
    file: Annotated[
        Path | None, _define_list_option("--from", help="A CSV file of objects that took effect.")
    ] = None,
    tool: Annotated[
        str | None, _define_list_option("--tool", help="The tool that makes these objects.")
    ] = None,
    id_column: Annotated[
        str | None, _define_list_option("--column", help="The column of the objects' ids.")
    ] = None,
    match_options: Annotated[
        list[str] | None,
        _define_list_option(
            "--match",
            metavar="FIELD=COLUMN",
            help="`action` or a parameter, and its column. Repeat it for values that must agree.",
        ),
    ] = None,
    row_count: Annotated[
        int | None,
        _define_list_option(
            "--rows",
            min=0,
            help="The system's own count of the objects. With --since and --until, it declares "
            "the list complete, and actions that are absent from it are settled as not applied.",
        ),
    ] = None,
    since: Annotated[
        datetime | None,
        _define_list_option(
            "--since", parser=parse_time, metavar="TIME", help="The start of the list's period."
        ),
    ] = None,
    until: Annotated[
        datetime | None,
        _define_list_option(
            "--until", parser=parse_time, metavar="TIME", help="The end of the list's period."
        ),
    ] = None,
    is_dry_run: Annotated[
        bool, _define_list_option("--dry-run", help="Only show the preview.")
    ] = False,
    is_confirmed: YesOption = False,
    note: NoteOption = "",
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record the actual outcome of actions in doubt."""
    if file is None:
        list_options = (tool, id_column, match_options, row_count, since, until)
        if is_dry_run or any(option is not None for option in list_options):
            raise RemitError("that option is for a list of objects, so it needs --from")
        client = create_client(tenant, local_user)
        if action is None:
            _print_unsettled_actions(client.list_unsettled(), as_json=as_json)
        else:
            _settle_one_action(client, action, is_applied, object_id, note, as_json=as_json)
        return

    if action or object_id or is_applied is not None:
        raise RemitError("with --from, the list decides: omit the action, --applied and --object")
    if not (tool and id_column and match_options):
        raise RemitError("--from needs --tool, --column and --match, such as --match action=Memo")
    completeness = _parse_completeness(row_count, since, until)
    object_list = read_object_list(file, id_column, match_options, completeness)
    client = create_client(tenant, local_user)
    settlements = _plan_for_tool(client, tool, object_list)
    if not as_json:
        _print_preview(settlements, object_list.fields[0])
    if not is_dry_run and any(each.verdict != "undecided" for each in settlements):
        require_confirmation("Settle these actions?", is_confirmed=is_confirmed)
        source = f"{file.name} ({digest_bytes(object_list.text.encode())})"
        settlements = [_apply_settlement(client, each, source, note) for each in settlements]
    _report_settlements(settlements, is_dry_run=is_dry_run, as_json=as_json)


def _settle_one_action(
    client: Person,
    action_id: str,
    is_applied: bool | None,
    object_id: str | None,
    note: str,
    *,
    as_json: bool,
) -> None:
    unsettled = next((each for each in client.list_unsettled() if each.action == action_id), None)
    if unsettled is None:
        raise RemitError("no such action is in doubt; omit the id to list those that are")
    if is_applied is None:
        raise RemitError("look in the business system, then pass --applied or --not-applied")
    if is_applied and not object_id and unsettled.needs_object:
        question = "The id of the object that the action created, which its undo needs"
        object_id = prompt_for_option(question, "--object")
    response = client.settle(unsettled, applied=is_applied, object=object_id, note=note)
    print_result(as_json, response, f"The action has {response.state}.")


def _parse_completeness(
    row_count: int | None, since: datetime | None, until: datetime | None
) -> Completeness | None:
    if row_count is not None and since and until:
        return Completeness(row_count, Period(since, until))
    if row_count is not None or since or until:
        raise RemitError("to declare the list complete, give all of --rows, --since and --until")
    return None


def _plan_for_tool(client: Person, tool: str, object_list: ObjectList) -> list[Settlement]:
    all_actions = client.list_unsettled()
    actions = [action for action in all_actions if action.tool == tool]
    if not actions:
        tools = ", ".join(sorted({action.tool for action in all_actions})) or "none"
        raise RemitError(f"no action of {tool} is in doubt; the tools that have any: {tools}")
    for field in object_list.fields:
        if not any(get_field_value(action, field) for action in actions):
            raise RemitError(f"--match: {field} is neither `action` nor a parameter of {tool}")

    settlements = plan_settlements(actions, object_list, accounted_ids=())
    if object_list.fields[0] == ACTION_FIELD:
        return settlements
    # An object with the same parameters may be the effect of another action.
    object_ids = [each.object_id for each in settlements if each.object_id]
    unaccounted_ids = client.find_unaccounted(actions[0].system, object_ids)
    return plan_settlements(actions, object_list, set(object_ids) - set(unaccounted_ids))


def _apply_settlement(client: Person, settlement: Settlement, source: str, note: str) -> Settlement:
    """Settle one action. Return it as undecided if it has changed since the preview."""
    if settlement.verdict == "undecided":
        return settlement
    try:
        client.settle(
            settlement.action,
            applied=settlement.verdict == "applied",
            object=settlement.object_id,
            note=f"{source}: {settlement.explanation}. {note}".strip(),
        )
    except Refused as refusal:
        if refusal.code not in (ErrorCode.CONFLICT, ErrorCode.NOT_FOUND):
            raise
        print_line(f"{settlement.action.action}: {refusal}", "yellow", to_stderr=True)
        return Settlement(settlement.action, "undecided", "it has changed since the preview")
    return settlement


def _describe_verdict(verdict: str) -> str:
    return "left in doubt" if verdict == "undecided" else humanize_name(verdict)


def _print_preview(settlements: list[Settlement], reference_field: str) -> None:
    rows = [
        (
            each.action.action,
            None
            if reference_field == ACTION_FIELD
            else get_field_value(each.action, reference_field),
            _describe_verdict(each.verdict),
            each.object_id,
            each.explanation,
        )
        for each in sorted(settlements, key=lambda each: each.verdict)
    ]
    print_table(["Action", "Reference", "Settlement", "Object", "Why"], rows)
    print_line(f"Preview: {_summarize_settlements(settlements)}.")


def _summarize_settlements(settlements: list[Settlement]) -> str:
    counts = Counter(each.verdict for each in settlements)
    return (
        f"{counts['applied']} applied, {counts['not_applied']} not applied, "
        f"{counts['undecided']} left in doubt"
    )


def _report_settlements(settlements: list[Settlement], *, is_dry_run: bool, as_json: bool) -> None:
    """Print the result. Exit with 1 if any action is left in doubt, so that a script notices."""
    entries = [
        {
            "action": each.action.action,
            "settlement": each.verdict,
            "object": each.object_id,
            "explanation": each.explanation,
        }
        for each in settlements
    ]
    summary = (
        "Nothing was settled." if is_dry_run else f"Done: {_summarize_settlements(settlements)}."
    )
    print_result(as_json, {"dry_run": is_dry_run, "actions": entries}, summary)
    if any(each.verdict == "undecided" for each in settlements):
        raise typer.Exit(1)


def _print_unsettled_actions(actions: list[UnsettledAction], *, as_json: bool) -> None:
    if as_json:
        print_json({"actions": actions})
        return
    rows = []
    for action in actions:
        tool = f"{action.tool} (undo)" if action.undoes else action.tool
        params = json.dumps(action.params, ensure_ascii=False)
        person = action.subject.id if action.subject else None
        origin = (action.action, tool, action.agent, person)
        evidence = (describe_doubt_cause(action), params, action.system_message)
        rows.append((*origin, action.attempt, *evidence))
    headings = ["Action", "Tool", "Agent", "For", "Attempts", "Cause", "Parameters"]
    print_table([*headings, "The system's own words"], rows)
