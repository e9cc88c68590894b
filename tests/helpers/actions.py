"""Open tasks, submit actions and inspect outcomes in an `ExampleTenant`."""

from contextlib import contextmanager

import pytest

import remit
from remit_rules.bundle_summary import verify_and_summarize_bundle
from tests.helpers.constants import SMALL_REFUND

DEFAULT_TASK_INPUTS = {"refund": {"order": "o-77"}, "research": {"email": "c-104@example.com"}}
MULTI_ORDER_INPUTS = {"orders": ["o-77", "o-78", "o-79", "o-80"]}


def create_person_with_token(tenant, token):
    """Return a client that authenticates with `token` and closes with `tenant`."""
    person = remit.Person(token, tenant=tenant.tenant, endpoints=tenant.stack.endpoints)
    return tenant._exit_stack.enter_context(person)


def create_agent_with_mandate(tenant, template="refund", agent="operations", **inputs):
    """Return an agent and its mandate, which the customer granted through the concierge."""
    inputs = inputs or DEFAULT_TASK_INPUTS.get(template, MULTI_ORDER_INPUTS)
    customer = tenant.create_person("c-104", "customers")
    root_mandate = customer.open_task(template, agent="concierge", **inputs)
    client = tenant.create_agent(agent)
    if agent == "concierge":
        return client, root_mandate
    return client, tenant.create_agent("concierge").delegate(root_mandate, agent)


def submit_refund(tenant, params=SMALL_REFUND, **options):
    """Submit a refund under a new task, and return the outcome."""
    agent, mandate = create_agent_with_mandate(tenant)
    return agent.act(mandate, "shop.refund", params, **options)


def open_custom_task(tenant, agent="operations"):
    """Open the task that `add_custom_tool` adds, and return its mandate."""
    return tenant.create_person("c-104", "customers").open_task("do", agent=agent)


def submit_custom_action(tenant, params=None, agent="operations", **options):
    """Call the tool that `add_custom_tool` adds under a new task, and return the outcome."""
    mandate = open_custom_task(tenant, agent)
    return tenant.create_agent(agent).act(mandate, "do", params or {}, **options)


def call_as_model(tenant, mandate, tool, arguments, **options):
    """Make one call on the path that the MCP gateway and the framework adapters share."""
    toolbox = remit.Toolbox(tenant.create_agent("operations"), mandate)
    return toolbox.call(tool, arguments, **options)


def get_state_and_code(outcome):
    """Return the outcome's state and its reason code, which is None without a reason."""
    return outcome.state, outcome.reason and outcome.reason.code


@contextmanager
def expect_refusal(code):
    """Assert that the block raises `remit.Refused` with `code`."""
    with pytest.raises(remit.Refused) as exc_info:
        yield exc_info
    assert exc_info.value.code == code, exc_info.value


def fetch_verified_summary(tenant, action_id, **options):
    """Fetch an action's evidence bundle, verify it and return its summary."""
    bundle = tenant.admin.get_bundle(action_id, **options)
    return verify_and_summarize_bundle(bundle, tenant.admin.get_trust())
