"""Mixed load through the public SDK: agents, an approver and an operator."""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

import remit
from tests.faults.ledger import SETTLES_IN_S

CONCURRENT_TASKS = 12
ACTIONS_PER_TASK = 40
MAX_CONCURRENT_SUBMISSIONS = 1000
# Each action spends EUR 10, so a task's last actions exceed its budget.
TASK_BUDGET_EUR = 330
DUPLICATE_INVOICE_RATE = 0.05
DUPLICATE_SUBMISSION_RATE = 0.1
SUBMIT_WAIT_S = 8
TASKS_PER_KILL_SWITCH = 3
TOOL_WEIGHTS = {
    "pay.idempotent": 40,
    "pay.lookup": 40,
    "pay.none": 6,
    "pay.bus": 6,
    "pay.approved": 3,
    "pay.etag": 5,
}
# How long after an attempt's deadline the operator settles it. The tools that are not listed
# have a lookup, so Remit must settle them without help.
MANUAL_SETTLEMENT_DELAYS_S = {
    "pay.none": SETTLES_IN_S,
    "pay.idempotent": 3 * SETTLES_IN_S,
    "pay.bus": 3 * SETTLES_IN_S,
}


async def retry_while_unavailable(operation):
    """Call `operation` until it does not raise `remit.Unavailable`, and return its result."""
    while True:
        with suppress(remit.Unavailable):
            return await operation()


class LoadGenerator:
    """Submit actions, and record every state that Remit reports to the agents.

    A share `revocation_rate` of the tasks is revoked, each after a random delay of at most
    `max_revocation_delay_s`.
    """

    def __init__(self, tenant, seed, revocation_rate, max_revocation_delay_s):
        self.tenant = tenant
        self.random = random.Random(seed)
        self.revocation_rate = revocation_rate
        self.max_revocation_delay_s = max_revocation_delay_s
        self.reported_outcomes = []
        self.budgets = {}
        self.tombstones = []
        self.acknowledged_revocations = []
        self._unfinished_action_counts = Counter()
        self.manual_settlement_count = 0
        self.unfinished_tasks = set()
        self._submission_slots = asyncio.Semaphore(MAX_CONCURRENT_SUBMISSIONS)
        self._exit_stack = AsyncExitStack()

    async def __aenter__(self):
        enter = self._exit_stack.enter_async_context
        self.customer = await enter(self._create_person("c-104", ["customers"]))
        self.admin = await enter(self._create_person("admin", []))
        self.approver = await enter(self._create_person("supervisor-1", []))
        self.agents = {
            name: await enter(self.tenant.create_async_agent(name))
            for name in ("concierge", "operations", "payments")
        }
        for agent in self.agents.values():
            agent.retry_timeout_s = 3
        bus_user = self.tenant.create_bus_user("agent", "payments")
        self.bus = await enter(remit.Bus(self.agents["payments"], bus_user))
        for run_loop in (self._approve_forever, self._settle_forever):
            self._exit_stack.callback(asyncio.create_task(run_loop()).cancel)
        return self

    async def __aexit__(self, *_):
        for task in self.unfinished_tasks:
            task.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exit_stack.aclose(), 10)

    async def run(self, duration_s):
        """Open tasks and submit their actions for `duration_s`."""
        deadline = time.monotonic() + duration_s

        async def run_tasks_until_deadline():
            while time.monotonic() < deadline:
                await self._run_task()

        await asyncio.gather(*(run_tasks_until_deadline() for _ in range(CONCURRENT_TASKS)))

    def _create_person(self, name, groups):
        return remit.AsyncPerson.local(
            name, tenant=self.tenant.tenant, groups=groups, home=self.tenant.stack.home
        )

    def _spawn(self, coroutine):
        task = asyncio.create_task(coroutine)
        self.unfinished_tasks.add(task)
        task.add_done_callback(self._discard_if_successful)

    def _discard_if_successful(self, task):
        # A failed task stays in the set, so that the campaign raises its exception.
        if not task.cancelled() and task.exception() is None:
            self.unfinished_tasks.discard(task)

    async def _run_task(self):
        concierge = self.agents["concierge"]
        root = await retry_while_unavailable(
            lambda: self.customer.open_task("pay", agent="concierge", budget=str(TASK_BUDGET_EUR))
        )
        self.budgets[root.task] = TASK_BUDGET_EUR
        children = [
            await retry_while_unavailable(lambda agent=agent: concierge.delegate(root, agent))
            for agent in ("operations", "payments")
        ]
        revocation_index = None
        if self.random.random() < self.revocation_rate:
            revocation_index = self.random.randrange(ACTIONS_PER_TASK)
        for index in range(ACTIONS_PER_TASK):
            if index == revocation_index:
                scopes = [("task", root.task), ("mandate", children[0].id)]
                self._spawn(self._revoke(*self.random.choice(scopes)))
            await self._submit_payment(root.task, index, children)

    async def _submit_payment(self, task_id, index, mandates):
        """Submit one payment. Some reuse the previous invoice, and some come from two agents."""
        is_duplicate_invoice = self.random.random() < DUPLICATE_INVOICE_RATE
        invoice_index = index - 1 if is_duplicate_invoice else index
        (tool,) = self.random.choices(list(TOOL_WEIGHTS), TOOL_WEIGHTS.values())
        params = {
            "operation": f"{task_id}-{index}",
            "task": task_id,
            "invoice": f"{tool} {task_id}-{invoice_index}",
            "amount": "10.00",
        }
        submitter_count = 2 if self.random.random() < DUPLICATE_SUBMISSION_RATE else 1
        for mandate in self.random.sample(mandates, submitter_count):
            await self._submission_slots.acquire()
            self._spawn(self._act(mandate, tool, params))

    async def _act(self, mandate, tool, params):
        self._unfinished_action_counts[mandate.task] += 1
        await self._submit_and_wait(mandate, tool, params)
        self._unfinished_action_counts[mandate.task] -= 1

    async def _submit_and_wait(self, mandate, tool, params):
        agent = self.agents[mandate.chain[-1]]
        key = params["operation"]
        outcome = None
        try:
            if agent.name == "payments":
                with suppress(remit.Unavailable):
                    outcome = await self.bus.act(mandate, tool, params, key=key, wait=SUBMIT_WAIT_S)
            if outcome is None:
                outcome = await retry_while_unavailable(
                    lambda: agent.act(mandate, tool, params, key=key, wait=SUBMIT_WAIT_S)
                )
        finally:
            self._submission_slots.release()
        first_report = {"operation": key, "action": outcome.action, "state": outcome.state}
        self.reported_outcomes.append(first_report)
        await retry_while_unavailable(outcome.wait)
        if outcome.state != first_report["state"]:
            self.reported_outcomes.append(first_report | {"state": outcome.state})

    async def _revoke(self, kind, scope_id):
        """Revoke after a random delay, to meet actions anywhere from intake to the gate."""
        await asyncio.sleep(self.random.uniform(0, self.max_revocation_delay_s))
        await retry_while_unavailable(lambda: self._record_revocation(kind, scope_id))

    async def _record_revocation(self, kind, scope_id, **options):
        revocation = await self.admin.revoke(kind, scope_id, **options)
        self.tombstones.append(revocation.tombstone)
        self.acknowledged_revocations.append({"scope": scope_id, "at": time.time()})

    async def revoke_running_tasks(self, timeout_s):
        """Revoke the tasks with the most unfinished actions. Return whether any was recorded."""
        revocations = [
            asyncio.wait_for(self._record_revocation("task", task_id, wait=0), timeout_s)
            for task_id, _ in self._unfinished_action_counts.most_common(TASKS_PER_KILL_SWITCH)
        ]
        return None in await asyncio.gather(*revocations, return_exceptions=True)

    async def _approve_forever(self):
        while True:
            with suppress(remit.RemitError):
                requests = await self.approver.list_approvals()
                await asyncio.gather(*map(self.approver.approve, requests), return_exceptions=True)
            await asyncio.sleep(0.5)

    async def _settle_forever(self):
        """Settle unknown outcomes from the ledger, but only for tools that have no lookup."""
        while True:
            with suppress(remit.RemitError):
                for unsettled in await self.admin.list_unsettled():
                    delay_s = MANUAL_SETTLEMENT_DELAYS_S.get(unsettled.tool)
                    if delay_s is None or time.time() <= unsettled.deadline.timestamp() + delay_s:
                        continue
                    is_applied = unsettled.action in self.tenant.backend.entries_by_action
                    await self.admin.settle(unsettled, applied=is_applied)
                    self.manual_settlement_count += 1
            await asyncio.sleep(1)
