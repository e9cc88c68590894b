"""Input over a limit gets a clear refusal, under a cap on memory and on processor time."""

import asyncio
import json
import re
import resource
import subprocess
from collections import Counter

import aiohttp
import pytest

from remit_contracts import limits
from remit_contracts.types import SERVICES
from tests.helpers.actions import expect_refusal, submit_custom_action, submit_refund
from tests.helpers.config_edits import add_custom_tool, add_policy
from tests.helpers.constants import REMIT_EXECUTABLE, ROOT
from tests.helpers.database import execute_sql
from tests.helpers.http import send_http_request
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until

MEMORY_LIMIT_BYTES = 2**30
CPU_LIMIT_S = 20
HUGE_FILE_BYTES = 2**32
YAML_ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{index}: &a{index} [*a{index - 1}, *a{index - 1}, *a{index - 1}]\n" for index in range(1, 20)
)


def limit_resources():
    """Limit the memory and the processor time of the current process."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_S, CPU_LIMIT_S))


@pytest.fixture
def capped_services(stack):
    """Limit each service's memory, and assert afterwards that none has restarted."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("only Linux can cap a running process")
    original_processes = stack.get_processes()
    for name in SERVICES:
        resource.prlimit(
            original_processes[name].pid,
            resource.RLIMIT_DATA,
            (MEMORY_LIMIT_BYTES, resource.RLIM_INFINITY),
        )
    yield
    assert stack.get_processes() == original_processes


def test_the_table_of_limits_names_every_limit():
    documented_names = re.findall(r"(?m)`([A-Z_]+)` \|$", (ROOT / "docs" / "limits.md").read_text())
    assert sorted(documented_names) == sorted(name for name in vars(limits) if name.isupper())


@pytest.mark.parametrize(
    ("command", "content", "cause"),
    [
        ("plan", HUGE_FILE_BYTES, "at most"),
        ("plan", "a: " + "[" * 5000, "nests too deeply"),
        ("plan", YAML_ALIAS_BOMB, "too large"),
        ("verify", HUGE_FILE_BYTES, "larger than a bundle"),
        ("verify", "[" * 10**6, "nests deeper"),
        ("init --from-openapi", HUGE_FILE_BYTES, "at most"),
        ("init --from-openapi", "[" * 5000, "neither valid"),
        ("reconcile --system shop", HUGE_FILE_BYTES, "at most"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_over_a_limit_is_refused_with_the_cause(tmp_path, command, content, cause):
    with (tmp_path / "input").open("w") as file:
        if content == HUGE_FILE_BYTES:
            file.truncate(content)
        else:
            file.write(content)
    trust_options = []
    if command == "verify":
        trust_options = ["--trust", ROOT / "tests/fixtures/format-1/trust.json"]
    process = subprocess.run(
        [REMIT_EXECUTABLE, *command.split(), "input", *trust_options],
        cwd=tmp_path,
        env={"REMIT_HOME": str(tmp_path), "REMIT_TENANT": "acme"},
        capture_output=True,
        text=True,
        preexec_fn=limit_resources,
    )
    output = process.stdout + process.stderr
    assert process.returncode == 1, output[-2000:]
    assert cause in output, output[-2000:]
    assert "Traceback" not in output, output[-2000:]


def build_nested_list(levels):
    """Return a list that is nested `levels` deep."""
    return [build_nested_list(levels - 1)] if levels else 1


@pytest.mark.usefixtures("capped_services")
def test_a_request_over_a_limit_is_refused_as_too_large(create_tenant, stack):
    tenant = create_tenant(add_custom_tool({"params": {"value": "json"}}), backend=MockHttpServer())
    token = stack.home.sign_in("admin")
    tenant_path = f"/v1/tenants/{tenant.tenant}"
    for service, method, path, body in [
        ("intent", "POST", "/v1/intents", b" " * 2**24),
        ("intent", "POST", "/v1/intents", b"[" * 200_000),
        ("authority", "PUT", tenant_path, b" " * (limits.TENANT_BYTES + 1)),
        ("authority", "PUT", tenant_path, b'{"a":' * 400_000),
        (
            "revocation",
            "POST",
            f"{tenant_path}/revocations",
            json.dumps(build_nested_list(limits.NESTING_LEVELS + 1)),
        ),
    ]:
        response = send_http_request(
            stack,
            service,
            method,
            path,
            token,
            content=body,
            headers={"Content-Type": "application/json"},
        )
        assert response.status_code == 413
        assert response.json()["error"] == "too_large"
    for value in ("x" * limits.INTENT_BYTES, build_nested_list(limits.NESTING_LEVELS)):
        with expect_refusal("too_large"):
            submit_custom_action(tenant, {"value": value})
    states = {
        submit_custom_action(tenant, {"value": value}).state
        for value in ("x" * 180_000, build_nested_list(20))
    }
    assert states == {"succeeded"}


@pytest.mark.usefixtures("capped_services")
@pytest.mark.parametrize(
    "condition",
    [
        lambda size: "(" * (size // 7) + "false" + ")" * (size // 7),
        lambda size: " || ".join(["1 == 2"] * size),
        lambda size: "if false then false else " * size + "false",
        lambda size: "1" + " + 1" * size + " == 0",
    ],
    ids=["brackets", "or", "if", "sum"],
)
def test_a_policy_at_its_limit_is_evaluated_and_one_past_it_refused(shop, condition):
    def add_forbid_policy(size):
        return add_policy(f"forbid (principal, action, resource) when {{ {condition(size)} }};")

    shop.apply(add_forbid_policy(limits.POLICY_OPERATORS - 1))
    outcome = submit_refund(shop)
    assert outcome.state == "succeeded"

    with expect_refusal("config_invalid") as exc_info:
        shop.apply(add_forbid_policy(50_000))
    assert "a policy may have" in str(exc_info.value)


@pytest.mark.usefixtures("capped_services")
def test_under_overload_remit_pushes_back_loses_nothing_and_the_kill_switch_works(
    create_tenant, stack
):
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = min(hard_limit, 8192) if hard_limit > 0 else 8192
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    slow_backend = MockHttpServer({"/do": lambda _: asyncio.sleep(2, {})})
    tenant = create_tenant(
        add_custom_tool({}, {"concurrency": 1, "timeout": "30s"}), backend=slow_backend
    )
    agent = tenant.create_agent("operations")
    mandate = tenant.create_person("c-104", "customers").open_task("do", agent="operations")
    url = f"{stack.endpoints.get_url('intent')}/v1/intents?wait={limits.WAIT_S}"
    replies = []
    bodies = [
        agent._intent_client.build_submission(tenant.tenant, mandate, "do", {}, str(index))[1]
        for index in range(limits.WAITING_INTENTS + 200)
    ]

    async def flood_and_revoke():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

            async def post_intent(body):
                async with session.post(url, data=body) as reply:
                    replies.append(await reply.json())

            responses_future = asyncio.gather(*map(post_intent, bodies))
            await asyncio.to_thread(wait_until, lambda: replies)
            other_agent_outcome = await asyncio.to_thread(
                submit_custom_action, tenant, agent="payments", wait=0
            )
            revocation = await asyncio.to_thread(tenant.admin.revoke, "agent", "operations")
            await responses_future
            return other_agent_outcome, revocation

    other_agent_outcome, revocation = asyncio.run(flood_and_revoke())
    assert revocation.stage != "recorded"

    other_agent_outcome.wait(60)
    assert other_agent_outcome.state == "succeeded"
    assert replies[0]["error"] == "overloaded"
    assert [reply for reply in replies if reply.get("error", "overloaded") != "overloaded"] == []

    accepted_actions = {reply["action"] for reply in replies if "action" in reply}
    query = (
        "SELECT id, state FROM remit_evidence.actions "
        "WHERE task = %s AND state IN ('succeeded', 'revoked')"
    )

    def list_actions_once_all_ended():
        rows = execute_sql(stack, query, mandate.task)
        return rows if len(rows) >= len(accepted_actions) else None

    rows = wait_until(list_actions_once_all_ended, timeout_s=90)
    assert {row.id for row in rows} == accepted_actions
    assert len(accepted_actions) >= limits.WAITING_INTENTS
    assert Counter(row.state for row in rows)["succeeded"] == len(slow_backend.requests) - 1
