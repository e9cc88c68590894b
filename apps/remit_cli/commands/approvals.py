"""Commands for approvers."""

import json
from contextlib import suppress
from typing import Annotated

import typer

from remit_cli.options import (
    JsonOption,
    LocalUserOption,
    NoteOption,
    TenantOption,
    YesOption,
    create_client,
)
from remit_cli.output import print_json, print_line, print_result, print_table, require_confirmation
lazy from remit import Person, Refused, RemitError
lazy from remit_cli.approval_report import LIST_HEADINGS, describe_request, summarize_request
lazy from remit_contracts.approval_schemas import ApprovalRequest
lazy from remit_contracts.error_codes import ErrorCode
lazy from remit_contracts.types import Json
lazy from remit_contracts.wording import format_count
lazy from remit_rules import approval_wording

DigestOption = Annotated[
    str | None, typer.Option("--digest", help="Proceed only if the request still has this digest.")
]
RejectionNoteOption = Annotated[
    str, typer.Option(help="The reason. The agent will see it, and it is recorded in the evidence.")
]


def list_approval_requests(
    tenant: TenantOption = None, local_user: LocalUserOption = None, as_json: JsonOption = False
) -> None:
    """List the requests that you may approve or reject."""
    requests = create_client(tenant, local_user).list_approvals()
    if as_json:
        print_json({"requests": requests})
        return
    if not requests:
        print_line("Nothing waits for you.")
        return
    requests.sort(key=lambda request: (request.is_answered, request.expires_at))
    print_table(LIST_HEADINGS, map(summarize_request, requests))
    unanswered_count = sum(not request.is_answered for request in requests)
    print_line(f"{format_count(unanswered_count, 'request')} waiting for you.", to_stderr=True)


def approve_request(
    action: str,
    expected_digest: DigestOption = None,
    is_confirmed: YesOption = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a request, and approve exactly what is shown."""
    client = create_client(tenant, local_user)
    request = _fetch_and_print_request(client, action, expected_digest)
    require_confirmation(
        "Approve exactly this?", is_confirmed=is_confirmed or expected_digest is not None
    )
    response = client.approve(request)
    if response.state == "accepted":
        print_result(as_json, response, approval_wording.APPROVED_TEXT)
    else:
        print_result(as_json, response, approval_wording.NEEDS_MORE_TEXT)


def reject_request(
    action: str,
    note: RejectionNoteOption,
    expected_digest: DigestOption = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reject a request. An identical request is then refused for the rest of its task."""
    client = create_client(tenant, local_user)
    try:
        request = _fetch_and_print_request(client, action, expected_digest)
        response = client.reject(request, note)
    except Refused as refusal:
        if refusal.code is not ErrorCode.NOT_FOUND:
            raise
        # A request that has enough approvals can no longer be fetched, but can be withdrawn.
        response = client.withdraw(action, note)
    print_result(as_json, response, approval_wording.REJECTED_TEXT)


def withdraw_approval(
    action: str,
    note: RejectionNoteOption,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Withdraw your approval before the attempt starts. This rejects the request."""
    client = create_client(tenant, local_user)
    response = client.withdraw(action, note)
    if not as_json:
        _print_decided_title(client, action)
    print_result(as_json, response, approval_wording.WITHDRAWN_TEXT)


def edit_request(
    action: str,
    changes: Annotated[
        list[str],
        typer.Argument(metavar="NAME=VALUE...", help="A list, object or boolean is given as JSON."),
    ],
    note: NoteOption = "",
    expected_digest: DigestOption = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace a request with one that has other parameters, and needs its own approval."""
    client = create_client(tenant, local_user)
    request = _fetch_and_print_request(client, action, expected_digest)
    response = client.edit(request, _parse_changes(changes, request.params), note=note)
    print_result(as_json, response, approval_wording.EDITED_TEXT, f"New action: {response.related}")


def _print_decided_title(client: Person, action_id: str) -> None:
    """Print the title of an answered request, unless the evidence service cannot give it now."""
    client.retry_timeout_s = 0
    with suppress(RemitError):
        print_line(client.get_decision(action_id).title, "bold", to_stderr=True)


def _parse_changes(changes: list[str], current_params: dict[str, Json]) -> dict[str, Json]:
    """Parse each `NAME=VALUE`: as JSON if it replaces a list, object or boolean, else as text."""
    params: dict[str, Json] = {}
    for change in changes:
        name, separator, text = change.partition("=")
        if isinstance(current_params.get(name), list | dict | bool):
            try:
                params[name] = json.loads(text)
            except ValueError:
                raise RemitError(f"{name} must be given as JSON") from None
        elif separator:
            params[name] = text
        else:
            raise RemitError(f"write {name}=VALUE")
    return params


def _fetch_and_print_request(
    client: Person, action_id: str, expected_digest: str | None
) -> ApprovalRequest:
    """Fetch an approval request, check it against any `expected_digest`, and print it."""
    request = client.get_approval(action_id)
    if expected_digest is not None and expected_digest != request.digest:
        raise RemitError("the request has changed since it had that digest; review it again")
    print_line(request.title, "bold", to_stderr=True)
    for label, text in describe_request(request):
        print_line(f"  {label:<24} {text}", to_stderr=True)
    return request
