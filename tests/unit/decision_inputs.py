"""Builds the inputs of the decision function from their differences from a default tenant."""

import copy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from remit_contracts.decisions import ActionRequest, ApprovalState, FactOrigin, Vote
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.events import SignedEvent, encode_event, parse_event
from remit_contracts.events.control import (
    PersonChanged,
    TenantApplied,
    TombstoneRecorded,
)
from remit_contracts.history import TaskHistory
from remit_contracts.identity import AuthenticatedSubject, Subject
from remit_contracts.mandates import Mandate
from remit_contracts.tenant_config import TenantConfig
from remit_rules.action import Action, Facts
from remit_rules.control_state import ControlState
from remit_rules.decision import decide_action

NOW = datetime(2027, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
KEY = "A" * 43
OTHER_KEY = "B" * 42 + "A"
ADMIN = Subject(issuer="local", id="admin")
PERMIT_ALL = '@id("all") permit (principal, action, resource);\n'
NEEDS_REVIEW = '@id("review") @approval("review") forbid (principal, action, resource);'
SCIM_MACHINE = {"idp": {"secret_sha256": "0" * 64, "powers": "provision"}}
CONFIG = {
    "version": 1,
    "tenant": "acme",
    "sign_in": {
        "issuer": "local",
        "people": {"admin": "owner", "ann": "clerk", "max": "manager", "mia": "manager"},
        "groups": {"clerks": "clerk"},
    },
    "roles": {
        "owner": {"powers": "admin"},
        "clerk": {"tools": {"pay": {}}},
        "manager": {"approves": {"pay": {"params": {"amount": {"max": 500}}}}},
        "planner": {"tools": {"pay": {}}},
        "payer": {"tools": {"pay": {}}},
    },
    "agents": {
        "front": {"owner": "ops", "roles": "planner", "delegates_to": "back"},
        "back": {"owner": "ops", "roles": "payer", "keys": KEY},
    },
    "systems": {"bank": {"url": "https://bank.example"}},
    "tools": {
        "pay": {
            "kind": "write",
            "system": "bank",
            "params": {
                "payee": "string",
                "amount": "money",
                "count": {"type": "integer", "optional": True},
            },
            "facts": {"path": "/invoice", "fields": {"payee": "string", "clerk": "string"}},
            "prepared_by": "clerk",
            "call": {"path": "/pay"},
        }
    },
    "tasks": {
        "pay": {"purpose": "paying", "roles": "clerk", "agents": "front", "tools": {"pay": {}}}
    },
    "approvals": {"review": {"needs": {"manager": 1}, "expires_in": "1h"}},
}


@dataclass(frozen=True)
class Row:
    """One set of inputs, as differences from the defaults.

    `expected` maps each failing check to its code, and the keys of `config` are paths separated by
    `/`.
    """

    expected: dict
    config: dict = field(default_factory=dict)
    policy: str = ""
    permit: str = PERMIT_ALL
    params: dict = field(default_factory=dict)
    facts: dict | None = field(default_factory=dict)
    history: dict | None = field(default_factory=dict)
    mandate: dict = field(default_factory=dict)
    request: dict = field(default_factory=dict)
    subject: dict = field(default_factory=dict)
    changes: tuple = ()
    voters: tuple = ()
    vote_age: timedelta = timedelta()
    params_at_vote: dict = field(default_factory=dict)


def make_id(number):
    """Return `number` as a 32-digit hexadecimal id."""
    return f"{number:032x}"


def make_tombstone(kind, target="", **options):
    """Return the event that revokes the scope `kind` with the id `target`."""
    scope = {"kind": kind, "id": target}
    return TombstoneRecorded(version=1, by=ADMIN, tombstone=make_id(90), scope=scope, **options)


def make_person_change(name, **options):
    """Return the event that SCIM records when the person `name` changes."""
    return PersonChanged(version=2, by=ADMIN, person=Subject(issuer="local", id=name), **options)


def limit_mandate(**params):
    """Return mandate fields that constrain the parameters of the tool `pay`."""
    return {"permissions": {"pay": {"params": params}}}


def forbid_when(condition):
    """Return a Cedar policy that forbids every action for which `condition` holds."""
    return f'@id("no") forbid (principal, action, resource) when {{ {condition} }};'


def build_config(row):
    """Return the default configuration with the row's changes and policies."""
    config = copy.deepcopy(CONFIG) | {"policies": {"policies.cedar": row.permit + row.policy}}
    for path, value in row.config.items():
        *parents, name = path.split("/")
        section = config
        for parent in parents:
            section = section[parent]
        section[name] = value
    return TenantConfig.model_validate(config)


def build_records(row):
    """Return the control events that apply the row's configuration and then its `changes`."""
    records = []
    for number, change in enumerate([TenantApplied(version=1, by=ADMIN), *row.changes], 10):
        event_id = make_id(number)
        event_bytes = encode_event(
            change,
            id=event_id,
            service="authority",
            time=NOW - HOUR,
            tenant="acme",
            key="",
            trace=event_id,
        )
        values = NO_DISCLOSURES
        if isinstance(change, TenantApplied):
            config = build_config(row).dump_without_defaults()
            values = Disclosures.bind({"config": config}, salt="salt")
        records.append(SignedEvent(parse_event(event_bytes), event_bytes, "", values))
    return records


def build_action(row, votes=()):
    """Return the row's action, with `votes` as its approvals."""
    subject = AuthenticatedSubject.model_validate(
        {"issuer": "local", "id": "ann", "at": NOW} | row.subject
    )
    mandate = {
        "version": 1,
        "tenant": "acme",
        "task": make_id(1),
        "template": "pay",
        "purpose": "paying",
        "subject": subject,
        "chain": [
            {"mandate": make_id(2), "agent": "front", "revocations": 0},
            {"mandate": make_id(3), "agent": "back", "revocations": 0},
        ],
        "max_depth": 3,
        "permissions": {"pay": {}},
        "expires_at": NOW + HOUR,
    }
    request = {
        "task": make_id(1),
        "mandate": make_id(3),
        "subject": subject.subject,
        "actor": {"agent": "back", "key": KEY},
        "tool": "pay",
        "signed_at": NOW,
        "revocations": 0,
    }
    values = Mandate.model_validate(mandate | row.mandate).to_disclosures("salt")
    values |= Disclosures.bind({"salt": "salt"})
    values |= Disclosures.bind({"payee": "acme-ltd", "amount": "100.00"} | row.params, "params.")
    action = Action.from_request(
        make_id(4),
        ActionRequest.model_validate(request | row.request),
        ApprovalState(votes=list(votes)),
        values,
    )
    if row.history is None:
        return action
    return replace(action, history=TaskHistory.model_validate(row.history))


def build_inputs(row):
    """Return the arguments of `decide_action` for a row."""
    state = ControlState()
    for record in build_records(row):
        state.apply(record)
    tool_digest = state.tenants["acme"].get_tool("pay").digest
    facts = Facts.create_absent(tool_digest)
    if row.facts is not None:
        origin = FactOrigin(system="bank", path="/invoice", at=NOW)
        facts = Facts({"payee": "acme-ltd", "clerk": "zoe"} | row.facts, [origin], tool_digest)
    votes = []
    for name in row.voters:
        shown_action = build_action(replace(row, params=row.params | row.params_at_vote))
        digest = decide_action(shown_action, state, facts, NOW).approval.digest
        approver = AuthenticatedSubject(issuer="local", id=name, at=NOW)
        votes.append(Vote(approver=approver, digest=digest, at=NOW - row.vote_age, revocations=0))
    return build_action(row, votes), state, facts, NOW
