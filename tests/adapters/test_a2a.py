"""Mandates passed between agents over A2A."""

import asyncio

from a2a.types import CancelTaskRequest, TaskState

from remit.a2a import get_answer_text
from remit_examples.relay import send_message, serve_operations_chain
from tests.helpers.actions import create_agent_with_mandate, expect_refusal
from tests.helpers.polling import wait_until


def test_three_hops_each_with_a_narrower_mandate(shop):
    async def send_refund_requests():
        async with serve_operations_chain(shop) as operations:
            _, mandate = create_agent_with_mandate(shop, "returns")
            return [
                get_answer_text(await send_message(operations, text, mandate))
                for text in ("o-77 80.00", "o-78 130.00", "o-91 1.00")
            ]

    chain = "concierge → operations → payments"
    replies = asyncio.run(send_refund_requests())
    assert replies == [f"{chain}: succeeded", f"{chain}: refused", f"{chain}: refused"]
    assert shop.backend.effect_count == 1


def test_a_mandate_that_is_for_another_agent_or_from_another_caller_is_rejected(shop):
    direct_mandate = shop.create_person("c-104", "customers").open_task(
        "refund", agent="operations", order="o-77"
    )

    async def send_with_wrong_mandates():
        async with serve_operations_chain(shop) as operations:
            _, payments_mandate = create_agent_with_mandate(shop, agent="payments")
            tasks = [
                await send_message(operations, "o-77 80.00", mandate)
                for mandate in (direct_mandate, payments_mandate)
            ]
            return [task.status.state for task in tasks]

    states = asyncio.run(send_with_wrong_mandates())
    assert states == [TaskState.TASK_STATE_REJECTED] * 2
    assert shop.backend.effect_count == 0


def test_cancelling_the_task_revokes_every_hop_below(shop):
    approver = shop.create_person("supervisor-1")
    _, mandate = create_agent_with_mandate(shop)

    async def send_and_cancel():
        async with serve_operations_chain(shop) as operations:
            task = await send_message(operations, "o-77 120.00", mandate, wait=False)
            (request,) = await asyncio.to_thread(wait_until, approver.list_approvals)
            return request, await operations.cancel_task(CancelTaskRequest(id=task.id))

    request, cancelled = asyncio.run(send_and_cancel())
    (tombstone,) = shop.admin.list_revocations()
    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
    assert request.chain[-1] == "payments"
    assert tombstone.scope.id == mandate.id
    assert tombstone.by.key == "agent#operations"
    assert tombstone.fenced_at

    revoked_actions = wait_until(lambda: shop.admin.search_actions(state="revoked").actions)
    assert revoked_actions[0].action == request.action
    assert shop.backend.effect_count == 0


def test_only_the_holder_or_a_delegator_above_can_revoke_a_mandate(shop):
    _, mandate = create_agent_with_mandate(shop)
    with expect_refusal("token_not_held"):
        shop.create_agent("research").revoke(mandate)
    assert shop.admin.list_revocations() == []

    revocation = shop.create_agent("concierge").revoke(mandate)
    repeated_revocation = shop.create_agent("operations").revoke(mandate)
    assert revocation.tombstone == repeated_revocation.tombstone
