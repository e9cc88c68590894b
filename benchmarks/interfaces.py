"""Measures each feature's median latency on each interface, at a typical size and ten times it."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.large_tenant import write_large_tenant
from benchmarks.workload import (
    LINE_TEXT,
    MIDDLE_AGENT,
    ROOT_AGENT,
    BenchmarkTenant,
    PaymentBackend,
    configure_payments,
    measure_median_ms,
    sign_in_to_console,
)
from remit import Bus, Done
from remit_contracts.types import Json
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.base import run_in_background
from remit_stack.stack import Stack

_TYPICAL_SIZE = 20
_LARGE_SIZE = 10 * _TYPICAL_SIZE
_ACTION_SAMPLE_COUNT = 15
_QUERY_SAMPLE_COUNT = 3
# The queries run on this many extra actions for each unit of size.
_STORED_ACTIONS_PER_SIZE = 10
_WHAT_IF_RATE = "what-if, actions a second"
_LARGE_TENANT = "many-tools"

_unique_strings = map(str, itertools.count())


def _configure_tenant(config: Json, size: int) -> None:
    """Configure `size` tools and policies, and facts of `size` lines.

    Also add three variants of the tool `pay`: `facts` reads facts, `held` needs an approval, and
    `bus` runs in a worker.
    """
    warehouse = config["systems"]["warehouse"]
    configure_payments(config, tool_count=size, policy_count=size)
    config["systems"]["warehouse"] = warehouse
    lines_type = {"type": "list", "items": "string"}
    base_tool = config["tools"]["pay"] | {
        "params": {"order": "string", "amount": "money", "lines": lines_type}
    }
    facts = {"path": "/lines", "query": {"size": str(size)}, "fields": {"lines": lines_type}}
    config["tools"] |= {
        "pay": base_tool,
        "facts": base_tool | {"facts": facts},
        "held": base_tool,
        "bus": base_tool | {"system": "warehouse", "call": None},
    }
    all_tools: Json = {name: {} for name in config["tools"]}
    config["roles"] |= {role: {"tools": all_tools} for role in ("customer", "support")}
    config["tasks"]["pay"]["tools"] = all_tools
    config["roles"]["owner"]["approves"] = {"held": {}}
    config["approvals"] = {"held": {"needs": {"owner": 1}}}
    config["policies"]["held.cedar"] = (
        '@approval("held") forbid (principal, action == Action::"held", resource);'
    )


def _measure_actions(tenant: BenchmarkTenant, size: int) -> dict[str, float]:
    """Time each way to act, with `size` lines, and then store actions for `_measure_queries`."""
    customer = tenant.create_person("c-104", "customers")
    root_agent = tenant.create_agent(ROOT_AGENT)
    agent = tenant.create_agent(MIDDLE_AGENT)
    root = customer.open_task("pay", agent=ROOT_AGENT)
    mandate = root_agent.delegate(root, MIDDLE_AGENT)
    params = {"order": "o-1", "amount": "1", "lines": [LINE_TEXT] * size}
    worker = tenant.create_worker("warehouse")
    worker.tool("bus")(lambda _: Done())
    tenant.start_worker(worker)
    async_agent = tenant.create_async_agent(MIDDLE_AGENT)
    bus = Bus(async_agent, tenant.create_bus_user("agent", MIDDLE_AGENT))
    run_in_background(bus.__aenter__()).result()

    def act_over_http(tool: str) -> None:
        outcome = agent.act(mandate, tool, params, key=next(_unique_strings))
        if tool == "held":
            tenant.admin.approve(tenant.admin.get_approval(outcome.action))
        if outcome.wait(30).state != "succeeded":
            raise RuntimeError(f"an action did not succeed: {outcome}")

    def act_over_bus() -> None:
        run_in_background(bus.act(mandate, "pay", params, key=next(_unique_strings))).result()

    cases: dict[str, Callable[[], object]] = {
        "open a task": lambda: customer.open_task("pay", agent=ROOT_AGENT),
        "delegate": lambda: root_agent.delegate(root, MIDDLE_AGENT, list(tenant.config["tools"])),
        "act": lambda: act_over_http("pay"),
        "act on the bus": act_over_bus,
        "act with facts": lambda: act_over_http("facts"),
        "act through a worker": lambda: act_over_http("bus"),
        "act, approve and finish": lambda: act_over_http("held"),
    }
    medians_ms = {
        name: measure_median_ms(case, _ACTION_SAMPLE_COUNT) for name, case in cases.items()
    }

    for _ in range(_STORED_ACTIONS_PER_SIZE * size):
        last_outcome = agent.act(mandate, "pay", params, key=next(_unique_strings), wait=0)
    # Fetching the bundle waits until the evidence is stored.
    tenant.admin.get_bundle(last_outcome.wait(60))
    run_in_background(bus.__aexit__()).result()
    run_in_background(async_agent.close()).result()
    return medians_ms


def _write_tenant_files(config: Json, directory: Path) -> None:
    """Write `config` as the files that `remit plan` reads. JSON is valid YAML."""
    document = config | {"policies": list(config["policies"])}
    # The worker's tool has no `call`.
    text = json.dumps(document, indent=1).replace('"call": null,', "")
    (directory / "tenant.yaml").write_text(text)
    for file_name, policies in config["policies"].items():
        (directory / file_name).write_text(policies)


def _change_config(config: Json) -> None:
    """Make a harmless change, so that `apply` stores a new version."""
    config["roles"]["owner"]["description"] = next(_unique_strings)


def _run_cli(stack: Stack, tenant: str, directory: Path, *arguments: str) -> bytes:
    """Run `remit` in `directory`, and return its standard output."""
    command = [str(Path(sys.executable).with_name("remit")), *arguments]
    environment = os.environ | {"REMIT_HOME": str(stack.home.path), "REMIT_TENANT": tenant}
    # An installed package has its bytecode, so a checkout must be allowed to cache it too.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.check_output(command, env=environment, cwd=directory, stderr=subprocess.PIPE)


def _measure_queries(tenant: BenchmarkTenant, directory: Path) -> dict[str, float]:
    """Time the SDK's queries, the console's pages, the CLI's commands and `apply`."""
    admin = tenant.admin
    home = tenant.stack.home
    sample = admin.search_actions(limit=1).actions[0]
    (directory / "bundle.json").write_text(admin.get_bundle(sample.action).model_dump_json())
    _write_tenant_files(tenant.config, directory)
    run_cli = partial(_run_cli, tenant.stack, tenant.tenant, directory)
    examined_count = json.loads(run_cli("what-if", "--json"))["examined"]
    with sign_in_to_console(tenant) as load_page:
        cases: dict[str, Callable[[], object]] = {
            "search": lambda: admin.search_actions(agent=MIDDLE_AGENT),
            "bundle": lambda: admin.get_bundle(sample.action),
            "console: an action": lambda: load_page(f"actions/{sample.action}"),
            "console: a task": lambda: load_page(f"tasks/{sample.task}"),
            "remit --help": partial(run_cli, "--help"),
            "remit kill --help": partial(run_cli, "kill", "--help"),
            "remit search": partial(run_cli, "search"),
            "remit why": partial(run_cli, "why", sample.action),
            "remit verify": partial(
                run_cli, "verify", "bundle.json", "--trust", str(home.trust_path)
            ),
            "remit plan": partial(run_cli, "plan"),
            "remit what-if": partial(run_cli, "what-if"),
            "apply": lambda: tenant.apply(_change_config),
        }
        results = {
            name: measure_median_ms(case, _QUERY_SAMPLE_COUNT) for name, case in cases.items()
        }
    # The rate includes the time that the command takes to start.
    results[_WHAT_IF_RATE] = round(examined_count * 1000 / results["remit what-if"])
    return results


def _measure_tenant(stack: Stack, size: int) -> dict[str, float]:
    configure = partial(_configure_tenant, size=size)
    with (
        ExampleTenant(stack, "shop", PaymentBackend(), configure) as tenant,
        tempfile.TemporaryDirectory() as directory,
    ):
        return _measure_actions(tenant, size) | _measure_queries(tenant, Path(directory))


def _measure_many_tools(stack: Stack) -> dict[str, float]:
    """Time one `plan` and one `apply` of a new tenant with 1,200 tools, and of a change to it."""
    with tempfile.TemporaryDirectory() as directory:
        write_large_tenant(Path(directory), _LARGE_TENANT)
        run_cli = partial(_run_cli, stack, _LARGE_TENANT, Path(directory))
        durations_ms = {}
        for state in ("new", "changed"):
            for command in ("plan", "apply"):
                name = f"{command} 1,200 tools, {state}"
                durations_ms[name] = measure_median_ms(partial(run_cli, command), 1)
            with Path(directory, "policies.cedar").open("a") as file:
                file.write("\nforbid (principal, action, resource) when { context.depth > 2 };")
        return durations_ms


def main() -> None:
    """Print a table of the medians at both sizes, and then their ratios as JSON."""
    with Stack.temporary(console=True) as stack:
        typical = _measure_tenant(stack, _TYPICAL_SIZE)
        large = _measure_tenant(stack, _LARGE_SIZE)
        many_tools_ms = _measure_many_tools(stack)
    for name in typical:
        print(f"{name:<28}{typical[name]:>9}{large[name]:>9}")
    for name, duration_ms in many_tools_ms.items():
        print(f"{name:<37}{duration_ms:>9}")
    print(json.dumps({name: round(large[name] / typical[name], 1) for name in typical}))


if __name__ == "__main__":
    main()
