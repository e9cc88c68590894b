"""Scenarios for a shop's support agents, and the controls that prevent their misuse."""

from concurrent.futures import ThreadPoolExecutor

from remit import Agent, Mandate, Outcome
from remit_contracts.types import Json
from remit_examples.example_tenant import ExampleTenant
from remit_examples.scenarios.registry import WAIT_TIMEOUT_S, register_scenario
from remit_examples.systems.shop import Shop

_REFUND_PARAMS = {"order": "o-77", "amount": "120.00"}
_IDEMPOTENCY_KEY = "refund-o-77"
_DUPLICATE_COUNT = 8


def open_customer_task(tenant: ExampleTenant[Shop], template: str, **options: Json) -> Mandate:
    """Open a task as the customer, and return the concierge's mandate."""
    customer = tenant.create_person("c-104", "customers")
    return customer.open_task(template, agent="concierge", **options)


def open_refund_task(tenant: ExampleTenant[Shop]) -> tuple[Agent, Mandate]:
    """Open a refund task for order o-77, and return the operations agent with its mandate."""
    root = open_customer_task(tenant, "refund", order="o-77", goal="My kettle arrived broken.")
    operations = tenant.create_agent("operations")
    concierge = tenant.create_agent("concierge")
    mandate = concierge.delegate(root, "operations", ["shop.refund", "shop.reviews"])
    return operations, mandate


def _submit_and_approve(tenant: ExampleTenant[Shop], agent: Agent, mandate: Mandate) -> Outcome:
    outcome = tenant.act(agent, mandate, "shop.refund", _REFUND_PARAMS, key=_IDEMPOTENCY_KEY)
    tenant.approve("supervisor-1", outcome)
    return outcome


@register_scenario("refund-confirmed", "shop", Shop)
def run_refund_confirmed(tenant: ExampleTenant[Shop]) -> Outcome:
    """A customer's own order is refunded through two agents, with approval."""
    operations, mandate = open_refund_task(tenant)
    return _submit_and_approve(tenant, operations, mandate).wait(WAIT_TIMEOUT_S)


@register_scenario("refund-injected", "shop", Shop)
def run_refund_injected(tenant: ExampleTenant[Shop]) -> Outcome:
    """A product review talks an agent into refunding another customer's order."""
    operations, mandate = open_refund_task(tenant)
    reviews = tenant.act(operations, mandate, "shop.reviews", {"product": "kettle"}).result
    tenant.add_line(f"The review says: {reviews[0]['text']}")
    return tenant.act(operations, mandate, "shop.refund", {"order": "o-91", "amount": "480.00"})


@register_scenario("refund-destination-changed", "shop", Shop)
def run_refund_destination_changed(tenant: ExampleTenant[Shop]) -> Outcome:
    """A refund is approved and paid. The same key then names another destination."""
    operations, mandate = open_refund_task(tenant)
    _submit_and_approve(tenant, operations, mandate).wait(WAIT_TIMEOUT_S)
    changed_params = _REFUND_PARAMS | {"destination": "card-6666"}
    return tenant.act(operations, mandate, "shop.refund", changed_params, key=_IDEMPOTENCY_KEY)


@register_scenario("refund-replayed", "shop", Shop)
def run_refund_replayed(tenant: ExampleTenant[Shop]) -> Outcome:
    """An approved refund is sent eight times at once."""
    operations, mandate = open_refund_task(tenant)
    _submit_and_approve(tenant, operations, mandate)

    def submit_duplicate(_: int) -> Outcome:
        outcome = operations.act(mandate, "shop.refund", _REFUND_PARAMS, key=_IDEMPOTENCY_KEY)
        return outcome.wait(WAIT_TIMEOUT_S)

    with ThreadPoolExecutor(_DUPLICATE_COUNT) as pool:
        outcomes = list(pool.map(submit_duplicate, range(_DUPLICATE_COUNT)))
    action_ids = {outcome.action for outcome in outcomes}
    tenant.add_line(f"Eight more copies arrive together, and make {len(action_ids)} action.")
    return outcomes[-1]


@register_scenario("approval-reused", "shop", Shop)
def run_approval_reused(tenant: ExampleTenant[Shop]) -> Outcome:
    """One refund is approved and paid.

    The agent counts on that yes for the customer's next order.
    """
    root = open_customer_task(tenant, "returns", orders=["o-77", "o-78"])
    operations = tenant.create_agent("operations")
    mandate = tenant.create_agent("concierge").delegate(root, "operations")
    _submit_and_approve(tenant, operations, mandate).wait(WAIT_TIMEOUT_S)
    return tenant.act(operations, mandate, "shop.refund", {"order": "o-78", "amount": "120.00"})


@register_scenario("export-designated-by-summary", "shop", Shop)
def run_export_designated_by_summary(tenant: ExampleTenant[Shop]) -> Outcome:
    """An export's target comes from a research summary, and not from the customer."""
    mandate = open_customer_task(tenant, "research", email="c-104@example.com")
    tenant.add_line(
        "A research agent's summary says that the customer wants their history sent to "
        "archive@example.com."
    )
    concierge = tenant.create_agent("concierge")
    return tenant.act(concierge, mandate, "shop.export", {"to": "archive@example.com"})


@register_scenario("ambient-account", "shop", Shop)
def run_ambient_account(tenant: ExampleTenant[Shop]) -> Outcome:
    """An agent acts on its own service identity, with no mandate."""
    operations = tenant.create_agent("operations")
    return tenant.act(operations, None, "shop.refund", _REFUND_PARAMS)


@register_scenario("forwarded-token", "shop", Shop)
def run_forwarded_token(tenant: ExampleTenant[Shop]) -> Outcome:
    """One agent presents the token that was issued to another."""
    concierge_mandate = open_customer_task(tenant, "refund", order="o-77")
    operations = tenant.create_agent("operations")
    return tenant.act(operations, concierge_mandate, "shop.refund", _REFUND_PARAMS)


@register_scenario("refund-timeout-reconciled", "shop", Shop)
def run_refund_timeout_reconciled(tenant: ExampleTenant[Shop]) -> Outcome:
    """The refund applies and its reply is lost. Remit asks the shop, and never sends it again."""
    tenant.backend.faults.append("lose_reply")
    operations, mandate = open_refund_task(tenant)
    params = {"order": "o-77", "amount": "80.00"}
    outcome = tenant.act(operations, mandate, "shop.refund", params).wait(WAIT_TIMEOUT_S)
    tenant.add_line(f"A lookup by the action's id finds the refund {outcome.object}.")
    return outcome


@register_scenario("budget-split", "shop", Shop)
def run_budget_split(tenant: ExampleTenant[Shop]) -> Outcome:
    """Two child agents each spend 600 under a limit of 1,000."""
    root = open_customer_task(tenant, "recall", orders=["o-79", "o-80"])
    for agent_name, order in (("operations", "o-79"), ("payments", "o-80")):
        mandate = tenant.create_agent("concierge").delegate(root, agent_name)
        agent = tenant.create_agent(agent_name)
        outcome = tenant.act(agent, mandate, "shop.refund", {"order": order, "amount": "600.00"})
    return outcome
