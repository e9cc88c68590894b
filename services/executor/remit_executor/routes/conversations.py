"""The route through which a person clears the labels of their gateway sessions."""

import asyncio
from datetime import timedelta

from fastapi import APIRouter

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.audit import ConversationStarted
from remit_contracts.history import ConversationRequest, ConversationResponse
from remit_contracts.identity import GRANT_ISSUER, Subject
from remit_contracts.suggestions import describe_choices
from remit_contracts.types import Name
from remit_executor.dependencies import ClockDep
from remit_rules.history_keys import build_session_label_scope
from remit_runtime.api.dependencies import ControlDep, TransactionsDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import CallerDep
from remit_runtime.history.repository import clear_labels

router = APIRouter(route_class=StrictRoute)


@router.post(f"{TENANT_PATH}/conversations")
async def start_conversation(
    tenant: Name,
    body: ConversationRequest,
    caller: CallerDep,
    control: ControlDep,
    transactions: TransactionsDep,
    clock: ClockDep,
) -> ConversationResponse:
    """Clear the labels of the caller's gateway sessions. Budgets, counts and revocations stay.

    With `grant`, clear those of that grant instead, which needs the power `admin`.
    """
    if not caller.roles:
        raise RefusalError(ErrorCode.FORBIDDEN, "the caller has no role in this tenant")
    grants = control.get_tenant_config(tenant).config.grants
    subject = caller.identity.subject
    if body.grant:
        caller.require_any_power("admin")
        if body.grant not in grants:
            choices = describe_choices(body.grant, grants)
            raise RefusalError(ErrorCode.NOT_FOUND, f"no such grant; the grants are: {choices}")
        subject = Subject(issuer=GRANT_ISSUER, id=body.grant)
    # An intent's time is in whole seconds. Every intent signed so far is older than the next one.
    started_at = clock().replace(microsecond=0) + timedelta(seconds=1)
    async with transactions.begin() as unit_of_work:
        await clear_labels(unit_of_work, build_session_label_scope(tenant, subject), started_at)
        event = ConversationStarted(by=caller.identity.subject, subject=subject, at=started_at)
        unit_of_work.emit_event(event, tenant, subject.key)
    await asyncio.sleep((started_at - clock()).total_seconds())
    return ConversationResponse(subject=subject, started_at=started_at)
