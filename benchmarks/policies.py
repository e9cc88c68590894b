"""Compares the cost of one decision with 500 policies over 50 tools, and with 20 policies."""

import json
import timeit
from collections.abc import Callable

from benchmarks.workload import ROOT_AGENT, build_payment_params, configure_payments
from remit import SigningKey
from remit_contracts.decisions import ActionRequest
from remit_contracts.disclosures import Disclosures, generate_salt
from remit_contracts.identity import Actor, AuthenticatedSubject
from remit_contracts.mandates import Hop
from remit_contracts.types import generate_id, get_current_time
from remit_examples.example_tenant import load_example_config
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_validation import parse_tenant_config
from remit_rules.control_state import ControlState
from remit_rules.decision import decide_action
from remit_rules.delegation import create_root_mandate

_DECISIONS_PER_ROUND = 1000
_ROUND_COUNT = 7


def _prepare_decision(tool_count: int, policy_count: int) -> Callable[[], object]:
    """Return a function that decides one allowed payment in a tenant of the given size."""
    document = load_example_config("shop")
    key_id = SigningKey().id
    configure_payments(document, tool_count, policy_count)
    document["agents"][ROOT_AGENT]["keys"] = [key_id]
    config = parse_tenant_config(document)
    control_state = ControlState()
    control_state.tenants[config.tenant] = CompiledTenantConfig(config, generate_id(), 1)

    now = get_current_time()
    subject = AuthenticatedSubject(issuer="local", id="c-104", groups=["customers"], at=now)
    hop = Hop(mandate=generate_id(), agent=ROOT_AGENT, revocations=0)
    mandate = create_root_mandate(config, "pay", {}, subject, generate_id(), hop, now)
    request = ActionRequest(
        task=mandate.task,
        mandate=mandate.id,
        subject=subject.subject,
        actor=Actor(agent=ROOT_AGENT, key=key_id),
        tool="pay",
        signed_at=now,
        revocations=0,
    )
    param_disclosures = Disclosures.bind(build_payment_params(1), "params.")
    disclosures = mandate.to_disclosures(generate_salt()) | param_disclosures
    action = Action.from_request(generate_id(), request, None, disclosures)
    verdict = decide_action(action, control_state, None, now).verdict
    if verdict != "allow":
        raise RuntimeError(f"the benchmark's action has the verdict {verdict}; expected allow")
    return lambda: decide_action(action, control_state, None, now)


def main() -> None:
    """Time the cases in interleaved rounds, and print each one's best round as JSON."""
    cases = {
        "20_on_one_tool": _prepare_decision(tool_count=1, policy_count=20),
        "20_over_50_tools": _prepare_decision(tool_count=50, policy_count=20),
        "500_over_50_tools": _prepare_decision(tool_count=50, policy_count=500),
    }
    durations_s: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(_ROUND_COUNT):
        for name, case in cases.items():
            durations_s[name].append(timeit.timeit(case, number=_DECISIONS_PER_ROUND))
    us_per_decision = {
        name: round(min(samples) / _DECISIONS_PER_ROUND * 1e6, 1)
        for name, samples in durations_s.items()
    }
    ratios = {
        name: round(us_per_decision["500_over_50_tools"] / us_per_decision[name], 2)
        for name in ("20_on_one_tool", "20_over_50_tools")
    }
    print(json.dumps({"us_per_decision": us_per_decision, "ratio_of_500_to": ratios}))


if __name__ == "__main__":
    main()
