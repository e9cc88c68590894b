"""Generates the files derived from the contracts.

These are the JSON Schemas, the AsyncAPI document, the test vectors, the Strimzi resources and the
table of refusal codes. Run `python -m remit_contracts.generate REPOSITORY_ROOT`.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from remit_contracts import acls, merkle, topics
from remit_contracts.bundle import Bundle, Manifest
from remit_contracts.canonical_json import compute_digest, encode_base64url, encode_canonical_json
from remit_contracts.checkpoint import Checkpoint, get_log_origin
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode
from remit_contracts.events import encode_event
from remit_contracts.events.actions import EffectCommanded
from remit_contracts.events.envelope import PAYLOAD_CLASSES_BY_TYPE, get_event_model
from remit_contracts.evidence_schemas import ExportHeader
from remit_contracts.identity import Subject
from remit_contracts.intents import Intent, Outcome, Submission, derive_action_id
from remit_contracts.keys import SigningKey, Trust
from remit_contracts.mandates import Proof, Token
from remit_contracts.permits import Permit, Report
from remit_contracts.rule_tests import RuleTestFile
from remit_contracts.seal import seal_batch
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tool_lists import TOOL_LISTS_SCHEMA, TOOL_LISTS_SETTING
from remit_contracts.types import Json

_SAMPLE_INTENT_TTL_S = 600
_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_MODELS_BY_SCHEMA_NAME: dict[str, type[BaseModel]] = {
    "tenant": TenantConfig,
    "rule-tests": RuleTestFile,
    "intent": Intent,
    "submission": Submission,
    "outcome": Outcome,
    "token": Token,
    "proof": Proof,
    "permit": Permit,
    "report": Report,
    "bundle": Bundle,
    "manifest": Manifest,
    "export": ExportHeader,
    "trust": Trust,
}


def _build_event_schema() -> Json:
    models = [get_event_model(payload_class) for payload_class in PAYLOAD_CLASSES_BY_TYPE.values()]
    _, schema = models_json_schema([(model, "validation") for model in models])
    references = [{"$ref": f"#/$defs/{model.__name__}"} for model in models]
    return _DIALECT | {"title": "Event", "oneOf": references} | schema


def _build_messages(topic: topics.Topic) -> Json:
    if topic is topics.INTENTS:
        return {
            "Submission": {
                "contentType": "application/json",
                "payload": {"$ref": "schemas/submission.schema.json"},
            }
        }
    headers = {name: {"type": "string"} for name in (topics.SEAL_HEADER, topics.VALUES_HEADER)}
    messages = {}
    for payload_class in PAYLOAD_CLASSES_BY_TYPE.values():
        if payload_class.TOPIC is topic:
            model_name = get_event_model(payload_class).__name__
            messages[payload_class.__name__] = {
                "name": payload_class.TYPE,
                "headers": {"type": "object", "properties": headers},
                "payload": {"$ref": f"schemas/events.schema.json#/$defs/{model_name}"},
            }
    # Only the SOC topics have no event types. They carry OCSF documents.
    return messages or {"Ocsf": {"contentType": "application/json", "payload": {"type": "object"}}}


def _build_channel(topic: topics.Topic) -> Json:
    placeholders = [f"{{{parameter}}}" for parameter in topic.owner]
    channel: Json = {"address": topic.get_member_name(*placeholders), "description": topic.purpose}
    if topic.owner:
        channel["parameters"] = {parameter: {} for parameter in topic.owner}
    channel["messages"] = _build_messages(topic)
    return channel


def _build_asyncapi() -> Json:
    channels = {}
    operations = {}
    for topic in topics.TOPICS:
        name = topic.name.removeprefix("remit.")
        channels[name] = _build_channel(topic)
        for action, services in (("send", topic.writers), ("receive", topic.readers)):
            if services:
                channel = {"$ref": f"#/channels/{name}"}
                operations[f"{action}.{name}"] = {
                    "action": action,
                    "channel": channel,
                    "summary": f"By {', '.join(services)}.",
                }
    info = {"title": "Remit", "version": "1"}
    return {
        "asyncapi": "3.0.0",
        "info": info,
        "defaultContentType": topics.CONTENT_TYPE,
        "channels": channels,
        "operations": operations,
    }


def _build_test_vectors() -> Json:
    """Return sample inputs and outputs of each format.

    Ed25519 is deterministic, so another implementation must produce exactly these strings.
    """
    seed = bytes(range(32))
    event_time = datetime(2027, 1, 1, tzinfo=UTC)
    salt = encode_base64url(bytes(16))
    key = SigningKey(Ed25519PrivateKey.from_private_bytes(seed))
    params = {"order": "o-77", "amount": "120.00", "note": "café"}
    action_id_inputs = {
        "tenant": "acme",
        "issuer": "https://id.example",
        "subject": "c-104",
        "tool": "shop.refund",
        "key": "refund-o-77",
    }
    subject = Subject(issuer=action_id_inputs["issuer"], id=action_id_inputs["subject"])
    action = derive_action_id("acme", subject, action_id_inputs["tool"], action_id_inputs["key"])
    values = Disclosures.bind(params, "params.", salt)
    event_ids = [f"{number:032x}" for number in (1, 2, 3)]
    events = [
        encode_event(
            EffectCommanded(action=action, tool="shop.refund"),
            id=id,
            service="executor",
            time=event_time,
            tenant="acme",
            key=event_ids[0],
            trace=event_ids[0],
        )
        for id in event_ids
    ]
    root = merkle.get_root(merkle.build_levels([merkle.hash_leaf(event) for event in events]))
    intent = Intent(
        iss="operations",
        aud="remit",
        tenant="acme",
        mandate=event_ids[0],
        tool="shop.refund",
        params=params,
        key=action_id_inputs["key"],
        jti="1",
        iat=event_time.timestamp(),
        exp=event_time.timestamp() + _SAMPLE_INTENT_TTL_S,
    )
    return {
        "key": {"seed_hex": seed.hex(), "id": key.id},
        "digest": {
            "value": params,
            "canonical": encode_canonical_json(params).decode(),
            "digest": compute_digest(params),
        },
        "action_id": action_id_inputs | {"id": action},
        "values": [
            {"disclosure": values.disclosures[name].decode(), "digest": digest}
            for name, digest in values.digests.items()
        ],
        "intent": intent.sign(key),
        "batch": [
            {"event": event.decode(), "seal": seal}
            for event, seal in zip(events, seal_batch(events, key), strict=True)
        ],
        "checkpoint": Checkpoint(get_log_origin("acme"), len(events), root).sign(key),
    }


def _render_code_table() -> str:
    rows = [
        f"| `{code}` | {code.status} | {'yes' if code.retry else 'no'} | {code.meaning} |"
        for code in ErrorCode
    ]
    introduction = (
        "A code never changes its meaning. It appears in a `reason`, with the `check` that\n"
        "produced it. The HTTP status applies when a request is refused. A refused action is an\n"
        "outcome, and is returned with status 200.\n"
        "`make generate` writes this page."
    )
    return "\n".join(
        [
            "# Refusal codes",
            "",
            introduction,
            "",
            "| Code | HTTP | Can a retry help? | Meaning |",
            "|---|---|---|---|",
            *rows,
            "",
        ]
    )


def generate_files() -> dict[str, str]:
    """Return the text of each generated file, by its path in the repository."""
    documents: dict[str, Json] = {
        f"schemas/{name}.schema.json": _DIALECT | model.model_json_schema()
        for name, model in _MODELS_BY_SCHEMA_NAME.items()
    }
    documents["schemas/tenant.schema.json"]["properties"][TOOL_LISTS_SETTING] = TOOL_LISTS_SCHEMA
    documents |= {
        "schemas/events.schema.json": _build_event_schema(),
        "asyncapi.json": _build_asyncapi(),
        "vectors.json": _build_test_vectors(),
    }
    texts = {
        f"contracts/{name}": json.dumps(document, indent=1, ensure_ascii=False) + "\n"
        for name, document in documents.items()
    }
    items = ",\n".join(map(json.dumps, acls.build_strimzi_resources()))
    strimzi = f'{{"apiVersion": "v1", "kind": "List", "items": [\n{items}\n]}}\n'
    return texts | {
        "docs/codes.md": _render_code_table(),
        "deploy/k8s/strimzi-cnpg/topics-and-users.json": strimzi,
    }


if __name__ == "__main__":
    for path, text in generate_files().items():
        target = Path(sys.argv[1]) / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, "utf-8")
