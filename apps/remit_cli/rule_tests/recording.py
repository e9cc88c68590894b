"""Converts the first decision on a recorded action, and its approvals, to a test."""

from http import HTTPStatus
from typing import NamedTuple

from remit import RemitError
from remit_cli.rule_tests.request_patterns import WORKER_METHOD, build_reply_key
from remit_cli.rule_tests.task_inputs import recover_inputs
from remit_contracts.decisions import Decision
from remit_contracts.events.actions import ApprovalGiven, OwnershipTransferEvent
from remit_contracts.events.audit import MandateIssued
from remit_contracts.identity import GRANT_ISSUER, AuthenticatedSubject
from remit_contracts.mandates import Mandate
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.action import Action
from remit_rules.bundle_verification import VerifiedBundle
from remit_rules.decision import get_final_state

_REQUIRED_VALUE_ROOTS = ("mandate", "salt", "params", "facts")
_EXAMPLE_OBJECT_ID = "object-1"


class RecordedTest(NamedTuple):
    """A test, and the state in which it expects its action to end."""

    test: Json
    final_state: str


def _describe_person(person: AuthenticatedSubject, config: TenantConfig) -> Json:
    description: dict[str, Json] = {"id": person.id}
    if person.issuer != config.sign_in[0].issuer:
        description["issuer"] = person.issuer
    if person.groups:
        description["groups"] = list(person.groups)
    return description if len(description) > 1 else person.id


def _build_mandate_steps(
    bundle: VerifiedBundle, action: Action, config: TenantConfig
) -> list[Json]:
    mandates_by_id = {
        record.data.mandate: Mandate.model_validate(record.values["mandate"])
        for record in bundle.list_events(MandateIssued)
    }
    root, *children = [mandates_by_id[hop.mandate] for hop in action.mandate.chain]
    if root.template is None:
        raise RemitError("a person performed this action directly, and tests cover only tasks")
    if root.template not in config.tasks:
        raise RemitError(f"the tenant's files have no task {root.template}")
    open_step: dict[str, Json] = {"open": root.template, "agent": root.agent}
    if root.subject.issuer == GRANT_ISSUER:
        open_step["grant"] = root.subject.id
    else:
        open_step["subject"] = _describe_person(root.subject, config)
    if inputs := recover_inputs(config.tasks[root.template], root):
        open_step["inputs"] = inputs
    steps = [open_step]
    for parent, child in zip([root, *children], children, strict=False):
        step: dict[str, Json] = {"delegate": child.agent}
        if child.permissions != parent.permissions:
            step["tools"] = child.dump_without_defaults()["permissions"]
        if child.chain[-1].budgets:
            step["budgets"] = dict(child.chain[-1].budgets)
        steps.append(step)
    return steps


def _nest_value(document: Json, segments: list[str], value: Json) -> Json:
    """Return `document` with `value` at a path. A mapping can stand for a list in a reply."""
    if not segments:
        return value
    mapping = document if isinstance(document, dict) else {}
    return mapping | {segments[0]: _nest_value(mapping.get(segments[0]), segments[1:], value)}


def _build_success_replies(tool_name: str, tool: Tool) -> dict[str, Json]:
    """Return a reply that the tool's call takes for a success. Evidence holds no whole response."""
    call = tool.call
    if call is None:
        return {f"{WORKER_METHOD} {tool_name}": {}}
    values_by_path: dict[str, Json] = {call.object: _EXAMPLE_OBJECT_ID} if call.object else {}
    reply: dict[str, Json] = {}
    success_rule = next((rule for rule in call.answers if rule.means == "succeeded"), None)
    if success_rule:
        values_by_path |= {path: values[0] for path, values in success_rule.when.items()}
        if success_rule.status and not call.mcp:
            reply["status"] = success_rule.status[0]
    else:
        # Any other rule needs its paths to be present, and these values match none.
        paths = [path for rule in call.answers if rule.means != "failed" for path in rule.when]
        values_by_path = dict.fromkeys(paths, "other") | values_by_path
    body: Json = {}
    for path, value in values_by_path.items():
        body = _nest_value(body, [] if path == "." else path.split("."), value)
    if call.mcp:
        body = body.get("structuredContent", {}) if isinstance(body, dict) else {}
    elif tool.is_read and call.result:
        # An empty list passes any `rows` or `fields`.
        body = _nest_value(body, [] if call.result == "." else call.result.split("."), [])
    return {build_reply_key(call): reply | {"body": body}}


def _build_expectation(decision: Decision) -> dict[str, Json]:
    expectation: dict[str, Json] = {"state": "succeeded"}
    if decision.verdict == "needs_approval":
        expectation["state"] = "awaiting_approval"
    elif decision.verdict == "refuse":
        reason = decision.reasons[0]
        expectation = {"state": get_final_state(reason), "code": str(reason.code)}
    if decision.policies:
        expectation["policies"] = list(decision.policies)
    return expectation


def _build_call_step(
    action: Action, tool: Tool, decision: Decision, facts: dict[str, Json]
) -> dict[str, Json]:
    step: dict[str, Json] = {"call": action.request.tool, "params": action.params}
    if versions := action.request.actor.claimed.dump_without_defaults():
        step["versions"] = versions
    replies = {}
    if decision.facts:
        step["facts"] = facts
    elif decision.facts is not None:
        for source in tool.facts:
            absence = {"error": True} if source.mcp else {"status": HTTPStatus.NOT_FOUND.value}
            replies[build_reply_key(source)] = absence
    if decision.history:
        step["history"] = decision.history.dump_without_defaults()
    if decision.verdict != "refuse":
        replies |= _build_success_replies(action.request.tool, tool)
    if replies:
        step["replies"] = replies
    return step | {"expect": _build_expectation(decision)}


def _build_approval_steps(
    bundle: VerifiedBundle, decision: Decision, config: TenantConfig
) -> list[Json]:
    """Return a step for each vote on the request that `decision` made."""
    digest = decision.approval.digest if decision.approval else None
    return [
        {
            "approve": _describe_person(record.data.vote.approver, config),
            "expect": "succeeded" if record.data.state == "accepted" else "awaiting_approval",
        }
        for record in bundle.steps
        if isinstance(record.data, ApprovalGiven) and record.data.vote.digest == digest
    ]


def build_recorded_test(bundle: VerifiedBundle, config: TenantConfig, name: str) -> RecordedTest:
    """Return a test of the action in `bundle`, for the tenant `config`, or raise `RemitError`."""
    if bundle.manifest.tenant != config.tenant:
        raise RemitError(f"the action is of {bundle.manifest.tenant}, and not of {config.tenant}")
    first_record = bundle.steps[0]
    first_step = first_record.data
    record = next((step for step in bundle.steps if getattr(step.data, "decision", None)), None)
    if record is None or not isinstance(first_step, OwnershipTransferEvent):
        raise RemitError("the action reached no decision on the tenant's rules")
    missing_names = [
        value for value in bundle.withheld if value.partition(".")[0] in _REQUIRED_VALUE_ROOTS
    ]
    if missing_names:
        raise RemitError(f"values are withheld or erased: {', '.join(missing_names)}")
    action = Action.from_request(first_step.action, first_step.request, None, first_record.values)
    tool = config.tools.get(action.request.tool)
    if tool is None:
        raise RemitError(f"the tenant's files have no tool {action.request.tool}")

    decision: Decision = vars(record.data)["decision"]
    call_step = _build_call_step(action, tool, decision, record.values.get_by_prefix("facts."))
    approval_steps = _build_approval_steps(bundle, decision, config)
    steps = [*_build_mandate_steps(bundle, action, config), call_step, *approval_steps]
    final_state = approval_steps[-1]["expect"] if approval_steps else call_step["expect"]["state"]
    return RecordedTest({"name": name, "now": decision.at.isoformat(), "steps": steps}, final_state)
