"""Formats denials and findings as OCSF 1.8 events.

They name identities, tools and rules, and never hold business values.
"""

from datetime import datetime
from typing import NamedTuple

from remit_contracts.error_codes import Reason
from remit_contracts.events.governance import AnomalyFound
from remit_contracts.types import Json
from remit_evidence.soc.rules import Rule

_CLASS_API_ACTIVITY = 6003
_CLASS_DETECTION_FINDING = 2004
_ACTIVITY_CREATE = 1
_ACTIVITY_OTHER = 99
_ACTION_DENIED = 2
_DISPOSITION_BLOCKED = 2
_STATUS_FAILURE = 2
_STATUS_NEW = 1
_SEVERITY_IDS = {"low": 2, "medium": 3, "high": 4, "critical": 5}
_ANALYTIC_TYPE_RULE = 1


class DenialContext(NamedTuple):
    """Who was denied, and in which action and task, as far as those are known.

    `is_cancelled` marks work that was already waiting when a kill switch ended it.
    """

    agent: str | None
    subject: str | None
    action_id: str | None = None
    task_id: str | None = None
    is_cancelled: bool = False


def _build_base_event(
    class_uid: int, activity_id: int, event_id: str, time: datetime, tenant: str, **metadata: Json
) -> dict[str, Json]:
    # OCSF defines `category_uid` and `type_uid` by these formulas, and `time` in milliseconds.
    return {
        "class_uid": class_uid,
        "category_uid": class_uid // 1000,
        "activity_id": activity_id,
        "type_uid": class_uid * 100 + activity_id,
        "time": int(time.timestamp() * 1000),
        "metadata": {
            "version": "1.8.0",
            "product": {"name": "Remit", "vendor_name": "Remit"},
            "uid": event_id,
            "tenant_uid": tenant,
            **{name: value for name, value in metadata.items() if value},
        },
    }


def build_denial(
    event_id: str,
    time: datetime,
    tenant: str,
    operation: str,
    reason: Reason,
    context: DenialContext,
) -> dict[str, Json]:
    """Return an API Activity event for a denial.

    Its message is the meaning of the code, because `reason.detail` can quote an agent's field
    names.
    """
    agent_name = context.agent or "unknown"
    actor: dict[str, Json] = {"app_name": agent_name}
    if context.subject:
        actor["user"] = {"uid": context.subject}
    api: dict[str, Json] = {"operation": operation}
    if context.action_id:
        api["request"] = {"uid": context.action_id}
    base_event = _build_base_event(
        _CLASS_API_ACTIVITY,
        _ACTIVITY_OTHER,
        event_id,
        time,
        tenant,
        profiles=["security_control"],
        correlation_uid=context.task_id,
    )
    if context.is_cancelled:
        base_event["unmapped"] = {"cancelled": True}
    return base_event | {
        "activity_name": "Refusal",
        "severity_id": _SEVERITY_IDS["low"],
        "action_id": _ACTION_DENIED,
        "disposition_id": _DISPOSITION_BLOCKED,
        "status_id": _STATUS_FAILURE,
        "status_code": reason.code,
        "status_detail": reason.check,
        "message": f"Refused. {reason.code.meaning}",
        "actor": actor,
        "src_endpoint": {"name": agent_name},
        "api": api,
    }


def build_finding(
    event_id: str, time: datetime, tenant: str, anomaly: AnomalyFound, rule: Rule
) -> dict[str, Json]:
    """Return a Detection Finding event for an anomaly."""
    message = f"{rule.title}."
    if anomaly.quarantine:
        message += " The agent is being quarantined."
    finding = _build_base_event(_CLASS_DETECTION_FINDING, _ACTIVITY_CREATE, event_id, time, tenant)
    finding |= {
        "severity_id": _SEVERITY_IDS[rule.severity],
        "status_id": _STATUS_NEW,
        "count": anomaly.count,
        "message": message,
        "finding_info": {
            "uid": event_id,
            "title": rule.title,
            "analytic": {"name": anomaly.rule, "type_id": _ANALYTIC_TYPE_RULE},
        },
    }
    evidence: dict[str, Json] = {}
    if anomaly.agent:
        evidence["actor"] = {"app_name": anomaly.agent}
    if anomaly.action:
        evidence["api"] = {"operation": "action", "request": {"uid": anomaly.action}}
    if evidence:
        finding["evidences"] = [evidence]
    return finding
