"""A test file gives the same outcomes on a stack, and a recorded action becomes a test."""

from collections import UserDict

import pytest
from ruamel.yaml import YAML

from remit import Refused, TenantFiles
from remit_cli.rule_tests.json_data import convert_to_received_data
from remit_cli.rule_tests.loading import iterate_steps, load_test_file
from remit_cli.rule_tests.runner import RuleTestRunner
from remit_cli.rule_tests.stubs import StubbedSystems
from remit_cli.tenant_validation import load_tenant_config
from remit_contracts.intents import RUNNING_STATES
from remit_contracts.rule_tests import ApproveStep, CallStep, DelegateStep, OpenStep
from remit_contracts.types import generate_id
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.connectors.messages import OutboundRequest
from tests.helpers.constants import EXAMPLES
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli
from tests.helpers.rule_tests import OFFICE

CONFIG = load_tenant_config(OFFICE)
TEST_FILE = load_test_file(
    OFFICE / "tests" / "stack.yaml", CompiledTenantConfig(CONFIG, generate_id(), 1)
)


class StubResponses(UserDict):
    """Answers every path of a `MockHttpServer` from a test's replies."""

    def __init__(self):
        super().__init__({"": None})
        self.systems = StubbedSystems(CONFIG)

    def get(self, _path, _default):
        return self.send_request

    def send_request(self, request):
        outbound = OutboundRequest(request.method, request.target, body=request.body or None)
        response = self.systems.send_request("office", outbound)
        return response.status, response.body, {"Content-Type": "application/json"}


class StackStepRunner:
    """Runs steps through the SDK."""

    def __init__(self, tenant):
        self.tenant = tenant
        self.mandates = {}
        self.outcome = None

    def run_step(self, step):
        """Return the state and the code that the step leads to."""
        is_mandate_step = isinstance(step, OpenStep | DelegateStep)
        try:
            if is_mandate_step:
                self.mandates[step.alias] = self.mandates[None] = self.issue_mandate(step)
                return "succeeded", None
            self.change_action(step)
        except Refused as refusal:
            return "refused" if is_mandate_step else self.outcome.state, refusal.code
        return self.outcome.state, self.outcome.reason.code if self.outcome.reason else None

    def issue_mandate(self, step):
        if isinstance(step, OpenStep):
            person = self.tenant.create_person(step.subject.id, *step.subject.groups)
            return person.open_task(step.open, agent="planner", **step.inputs)
        parent = self.mandates[step.mandate]
        tools = list(step.tools) if step.tools else None
        agent = self.tenant.create_agent(parent.chain[-1])
        return agent.delegate(parent, step.delegate, tools, budgets=step.budgets)

    def change_action(self, step):
        if isinstance(step, CallStep):
            mandate = self.mandates[step.mandate]
            agent = self.tenant.create_agent(mandate.chain[-1])
            params = convert_to_received_data(step.params)
            self.outcome = agent.act(mandate, step.call, params, key=generate_id())
            previous_step = 0
        else:
            approver = step.approve if isinstance(step, ApproveStep) else step.reject
            person = self.tenant.create_person(approver.id, *approver.groups)
            request = person.get_approval(self.outcome.action)
            previous_step = self.outcome.step
            if isinstance(step, ApproveStep):
                person.approve(request)
            else:
                person.reject(request, "no")
        wait_until(
            lambda: (
                self.outcome.wait(0).step > previous_step
                and self.outcome.state not in RUNNING_STATES
            )
        )


@pytest.mark.parametrize(
    "index", range(len(TEST_FILE.content.tests)), ids=lambda i: TEST_FILE.content.tests[i].name
)
def test_the_stack_and_the_simulation_agree(create_tenant, monkeypatch, index):
    responses = StubResponses()
    tenant = create_tenant(backend=MockHttpServer(responses))
    monkeypatch.setenv("OFFICE_URL", tenant.backend.url)
    monkeypatch.setenv("MAIL_URL", tenant.backend.url)
    tenant.config = TenantFiles(OFFICE).document | {"tenant": tenant.tenant}
    for name, key_owner in (("planner", "concierge"), ("worker", "operations")):
        tenant.keys[name] = tenant.keys[key_owner]
        tenant.config["agents"][name]["keys"] = tenant.keys[name].id
    tenant.apply()
    responses.systems.add_replies(TEST_FILE.content.replies)
    responses.systems.add_replies(TEST_FILE.content.tests[index].replies)
    simulated = RuleTestRunner(CONFIG).run_test(TEST_FILE, index)
    assert simulated.status == "passed"

    runner = StackStepRunner(tenant)
    steps = iterate_steps(TEST_FILE.content, index)
    for (location, step), expected in zip(steps, simulated.steps, strict=True):
        responses.systems.add_replies(step.replies)
        state, code = runner.run_step(step)
        assert state == expected.state, location
        # A vote's event repeats no reason.
        if code or state != "awaiting_approval":
            assert code == (expected.reason.code if expected.reason else None), location


def test_a_recorded_action_is_saved_as_a_test(shop, tmp_path):
    (tmp_path / "policies.cedar").write_text((EXAMPLES / "shop" / "policies.cedar").read_text())
    YAML().dump(shop.config | {"policies": "policies.cedar"}, tmp_path / "tenant.yaml")
    mandate = shop.create_person("c-104", "customers").open_task(
        "returns", agent="concierge", orders=["o-78", "o-77"]
    )
    params = {"order": "o-77", "amount": "120.00"}
    outcome = shop.create_agent("concierge").act(mandate, "shop.refund", params)
    shop.approve("supervisor-1", outcome)
    assert outcome.wait().state == "succeeded"
    home = shop.stack.home.path
    run_cli(home, "bundle", outcome.action, "--final", "--tenant", shop.tenant)

    saved = run_cli(home, "save-test", outcome.object, tmp_path, "--json")

    assert saved["passes"]
    (test,) = run_cli(home, "test", tmp_path, "--json")["tests"]
    states = [step["state"] for step in test["steps"]]
    assert states == ["succeeded", "awaiting_approval", "succeeded"]
