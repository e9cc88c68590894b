"""Commands that challenge, correct, hold and erase evidence."""

from typing import Annotated

import typer

from remit_cli.action_lookup import resolve_action_id
from remit_cli.options import (
    JsonOption,
    LocalUserOption,
    NoteOption,
    TenantOption,
    YesOption,
    create_client,
)
from remit_cli.output import print_json, print_result, print_table, require_confirmation
from remit_contracts.scope_kinds import EvidenceScopeKind
lazy from remit_contracts.wording import format_count, format_person

ActionArgument = Annotated[str, typer.Argument(help="An action's full or short id.")]
PortionIdArgument = Annotated[str, typer.Argument(help="Its id. Omit it for a tenant.")]


def challenge_action(
    action: ActionArgument,
    note: NoteOption,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Dispute an action. The challenge is added to its bundle."""
    client = create_client(tenant, local_user)
    response = client.challenge(resolve_action_id(client, action), note)
    print_result(as_json, response, "The challenge is recorded.")


def correct_action(
    action: ActionArgument,
    note: NoteOption,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a correction to an action's bundle. The original events are unchanged."""
    client = create_client(tenant, local_user)
    response = client.correct(resolve_action_id(client, action), note)
    print_result(as_json, response, "The correction is recorded.")


def create_hold(
    kind: EvidenceScopeKind,
    id: PortionIdArgument = "",
    note: NoteOption = "",
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Place a legal hold, which prevents the erasure of values."""
    response = create_client(tenant, local_user).hold(kind, id, note=note)
    print_result(as_json, response, f"Hold {response.hold} is in force.")


def list_holds(
    tenant: TenantOption = None, local_user: LocalUserOption = None, as_json: JsonOption = False
) -> None:
    """List the legal holds in force."""
    holds = create_client(tenant, local_user).list_holds()
    if as_json:
        print_json({"holds": holds})
        return
    rows = [
        (hold.hold, "person", format_person(hold.portion.id))
        if hold.portion.kind == "subject"
        else (hold.hold, hold.portion.kind, hold.portion.id)
        for hold in holds
    ]
    print_table(["Hold", "On", "Id"], rows)


def release_hold(
    hold: str,
    note: NoteOption = "",
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Release a legal hold."""
    response = create_client(tenant, local_user).release(hold, note=note)
    print_result(as_json, response, "The hold is released.")


def erase_values(
    kind: EvidenceScopeKind,
    id: PortionIdArgument = "",
    is_confirmed: YesOption = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase business values permanently. Every proof stays valid."""
    require_confirmation(f"Erase the values of this {kind} permanently?", is_confirmed=is_confirmed)
    counts = create_client(tenant, local_user).erase(kind, id)
    print_result(
        as_json,
        counts,
        f"Erased the values of {format_count(counts.actions, 'action')} "
        f"and {format_count(counts.mandates, 'mandate')}.",
        f"Left alone: {counts.held:,} under a hold, and {counts.unfinished:,} not yet ended.",
    )
