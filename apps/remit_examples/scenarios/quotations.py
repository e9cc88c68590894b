"""Scenarios for a discounted sales quotation, with changes between approval and the write."""

from collections.abc import Callable

from remit import Agent, Mandate, Outcome
from remit_contracts.types import Json
from remit_examples.example_tenant import ExampleTenant
from remit_examples.scenarios.registry import WAIT_TIMEOUT_S, register_scenario
from remit_examples.systems.erp import Erp

_CUSTOMER_ID = "10100001"
_POLLS_PER_S = 10
QUOTATION = {
    "customer": _CUSTOMER_ID,
    "items": [{"material": "TG11", "quantity": "40"}],
    "discount": "25",
}


def open_quotation_task(tenant: ExampleTenant[Erp]) -> tuple[Agent, Mandate]:
    """Open a seller's task, and return the quoter agent with its delegated mandate."""
    seller = tenant.create_person("seller-1")
    root = seller.open_task(
        "quote", agent="assistant", customer=_CUSTOMER_ID, goal="Quote 40 pumps at 25% off."
    )
    quoter = tenant.create_agent("quoter", model="model-2026-10", prompt="quote-v7")
    mandate = tenant.create_agent("assistant").delegate(root, "quoter", final=True)
    return quoter, mandate


def _submit_and_approve(tenant: ExampleTenant[Erp], quoter: Agent, mandate: Mandate) -> Outcome:
    outcome = tenant.act(quoter, mandate, "quotation.create", QUOTATION)
    tenant.approve("manager-1", outcome)
    return outcome


def _wait_for_end_or_new_approval(outcome: Outcome) -> None:
    """Update `outcome` until it is final or awaits another approval, or until the timeout."""
    initial_step = outcome.step
    for _ in range(WAIT_TIMEOUT_S * _POLLS_PER_S):
        if outcome.wait(1 / _POLLS_PER_S).final:
            return
        if outcome.state == "awaiting_approval" and outcome.step > initial_step:
            return


def _run_with_change_before_write(
    tenant: ExampleTenant[Erp], description: str, make_change: Callable[[], object]
) -> Outcome:
    """Get a quotation approved, and call `make_change` before the executor writes it.

    The ERP is unavailable to the gate's request for facts until the change is made.
    """
    quoter, mandate = open_quotation_task(tenant)
    erp = tenant.backend
    erp.is_blocking_executor = True
    outcome = _submit_and_approve(tenant, quoter, mandate)
    erp.executor_blocked.wait(WAIT_TIMEOUT_S)
    make_change()
    tenant.add_line(f"Policy allows it. Before the write, {description}.")
    erp.is_blocking_executor = False
    _wait_for_end_or_new_approval(outcome)
    return outcome


@register_scenario("quotation-approved", "sales", Erp)
def run_quotation_approved(tenant: ExampleTenant[Erp]) -> Outcome:
    """A 25% discount on a sales quotation is approved by a manager who is entitled to."""
    quoter, mandate = open_quotation_task(tenant)
    outcome = _submit_and_approve(tenant, quoter, mandate).wait(WAIT_TIMEOUT_S)
    tenant.add_line(f"Quotation {outcome.object} exists, for {outcome.result['TotalNetAmount']}.")
    return outcome


@register_scenario("quotation-role-removed", "sales", Erp)
def run_quotation_role_removed(tenant: ExampleTenant[Erp]) -> Outcome:
    """The seller loses the role between the decision and the write."""

    def remove_seller(config: Json) -> None:
        del config["sign_in"]["people"]["seller-1"]

    return _run_with_change_before_write(
        tenant, "the seller's role is taken away", lambda: tenant.apply(remove_seller)
    )


@register_scenario("quotation-customer-blocked", "sales", Erp)
def run_quotation_customer_blocked(tenant: ExampleTenant[Erp]) -> Outcome:
    """The customer is blocked in the business system between the decision and the write."""

    def block_customer() -> None:
        tenant.backend.customers[_CUSTOMER_ID]["OrderIsBlockedForCustomer"] = "01"

    return _run_with_change_before_write(tenant, "the customer is blocked", block_customer)


@register_scenario("quotation-model-changed", "sales", Erp)
def run_quotation_model_changed(tenant: ExampleTenant[Erp]) -> Outcome:
    """The agent's model version changes after the approval."""

    def add_model(config: Json) -> None:
        config["agents"]["quoter"]["models"].append("model-2027-01")

    outcome = _run_with_change_before_write(
        tenant, "a new model is rolled out for the agent", lambda: tenant.apply(add_model)
    )
    approval = tenant.create_person("manager-1").get_approval(outcome.action)
    changed_names = ", ".join(approval.changed)
    tenant.add_line(f"The manager is asked again, and shown what changed: {changed_names}.")
    return outcome


@register_scenario("quotation-compensated", "sales", Erp)
def run_quotation_compensated(tenant: ExampleTenant[Erp]) -> Outcome:
    """The task is stopped after the quotation exists, and a linked action rejects it there."""
    quoter, mandate = open_quotation_task(tenant)
    outcome = _submit_and_approve(tenant, quoter, mandate).wait(WAIT_TIMEOUT_S)
    revocation = tenant.admin.revoke("task", mandate.task, compensate=True)
    report = tenant.admin.get_containment_report(revocation.tombstone, wait=WAIT_TIMEOUT_S)
    compensation = report.services["executor"].compensated[outcome.action]
    tenant.add_line(
        "An operator's kill switch stops the task and undoes its effects. "
        f"Rejecting quotation {outcome.object}: {compensation.state}."
    )
    return quoter.resume(mandate, outcome.action)
