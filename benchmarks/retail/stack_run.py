"""Runs cases on a stack, against the REST backend, and verifies every action's bundle offline."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.retail.cases import RESOURCES_BY_TOOL, Case
from benchmarks.retail.store import Store, StoreBackend
from remit import Agent, Outcome, Person, SigningKey, TenantFiles
from remit_contracts.types import Json, generate_id
from remit_rules.bundle_summary import verify_and_summarize_bundle
from remit_stack.stack import Stack

TENANT_DIRECTORY = Path(__file__).parent
AGENT_NAME = "assistant"
TASK_NAME = "support"


class CallResult(NamedTuple):
    """How a call ended, and whether the decisions in its bundle replayed."""

    state: str
    code: str | None
    detail: str | None
    is_replayed: bool


def _split_by_customer(cases: list[Case]) -> list[list[Case]]:
    """Return groups in which no two cases have the same customer, and so can share the data."""
    groups: list[dict[str, Case]] = []
    for case in cases:
        if all(case.user_id in group for group in groups):
            groups.append({})
        next(group for group in groups if case.user_id not in group)[case.user_id] = case
    return [list(group.values()) for group in groups]


def _make_calls(stack: Stack, agent: Agent, case: Case) -> list[Outcome]:
    with Person.local(case.user_id, tenant=agent.tenant, home=stack.home) as customer:
        mandate = customer.open_task(TASK_NAME, agent=AGENT_NAME)
    return [agent.act(mandate, tool, params, key=generate_id()) for tool, params in case.calls]


def _run_group(
    stack: Stack, backend: StoreBackend, cases: list[Case]
) -> Iterator[tuple[str, list[CallResult]]]:
    """Run `cases` in a new tenant, so that no earlier case holds a business key."""
    tenant = f"retail-{generate_id()}"
    key = SigningKey()
    os.environ.update(RETAIL_AGENT_KEY=key.id, RETAIL_STORE_URL=backend.url)
    with (
        Person.local("admin", tenant=tenant, home=stack.home) as admin,
        Agent(AGENT_NAME, key, tenant=tenant, endpoints=stack.endpoints) as agent,
    ):
        admin.apply(TenantFiles(TENANT_DIRECTORY).document | {"tenant": tenant})
        outcomes_by_name = {case.name: _make_calls(stack, agent, case) for case in cases}
        trust = admin.get_trust()
        for name, outcomes in outcomes_by_name.items():
            results = []
            for outcome in outcomes:
                summary = verify_and_summarize_bundle(admin.get_bundle(outcome), trust)
                reason = outcome.reason
                code = reason.code.value if reason else None
                detail = reason.detail if reason else None
                results.append(CallResult(outcome.state, code, detail, summary["replayed"]))
            yield name, results


def run_on_stack(
    stack: Stack, database: Mapping[str, Json], cases: list[Case]
) -> dict[str, list[CallResult]]:
    """Return the results of each case by its name. Raise if the backend saw any other write."""
    results_by_name: dict[str, list[CallResult]] = {}
    for group in _split_by_customer(cases):
        store = Store(database)
        for case in group:
            case.apply_edits(store)
        backend = StoreBackend(store)
        backend.start()
        try:
            results_by_name.update(_run_group(stack, backend, group))
        finally:
            backend.stop()
        success_count = sum(
            call.tool in RESOURCES_BY_TOOL and result.state == "succeeded"
            for case in group
            for call, result in zip(case.calls, results_by_name[case.name], strict=True)
        )
        if backend.effect_count != success_count:
            raise RuntimeError(
                f"the backend applied {backend.effect_count} writes, "
                f"but {success_count} were reported as succeeded"
            )
    return results_by_name
