"""Missing, stale, unknown or erroring input never allows, crashes nothing and loses no record."""

import json
import time

import pytest
from aiokafka.errors import TopicAuthorizationFailedError
from aiokafka.producer import message_accumulator, producer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from remit import Mandate, SigningKey
from remit_contracts import limits, topics
from remit_contracts.canonical_json import decode_base64url, digest_bytes, encode_base64url
from remit_contracts.intents import Intent
from remit_contracts.jws import sign_payload
from remit_contracts.seal import seal_batch
from remit_contracts.types import PLATFORM, generate_id
from remit_stack.provision import build_user_settings, get_password
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_custom_action,
    submit_refund,
)
from tests.helpers.config_edits import add_custom_tool, add_policy, combine_edits
from tests.helpers.constants import SMALL_REFUND
from tests.helpers.database import list_logged_events
from tests.helpers.http import send_http_request
from tests.helpers.kafka import publish_records, read_topic
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process


def build_submission(shop, mandate, params, key=None, token=None, **claims):
    """Return a signed request body.

    `params` is JSON text, so that it can hold what no library would write.
    """
    now = time.time()
    fields = {
        "iss": "operations",
        "aud": "remit",
        "tenant": shop.tenant,
        "mandate": mandate.id,
        "tool": "shop.refund",
        "key": generate_id(),
        "jti": generate_id(),
        "iat": now,
        "exp": now + 60,
    }
    payload = json.dumps(fields | claims)[:-1] + f', "params": {params}}}'
    return json.dumps(
        {
            "intent": sign_payload(payload.encode(), Intent.TYP, key or shop.keys["operations"]),
            "token": token or mandate.token,
        }
    ).encode()


def submit_and_get_code(shop, body):
    """Post `body` as an intent, and return its reason code, or its state if it has no reason."""
    reply = send_http_request(
        shop.stack, "intent", "POST", "/v1/intents?wait=30", content=body
    ).json()
    return reply["reason"]["code"] if reply["reason"] else reply["state"]


def build_invalid_submissions(shop, mandate):
    """Return pairs of an invalid request body and the refusal code that it must get."""
    valid = json.loads(build_submission(shop, mandate, json.dumps(SMALL_REFUND)))
    header, payload, signature = valid["intent"].split(".")
    altered_payload = encode_base64url(decode_base64url(payload).replace(b"80.00", b"99.00"))
    alg_none_header = encode_base64url(json.dumps({"alg": "none"}).encode())

    def replace_intent(intent):
        return json.dumps(valid | {"intent": intent}).encode()

    return [
        (b"", "malformed"),
        (b"\xff\xfe", "malformed"),
        (b'{"intent": 7}', "malformed"),
        (b" " * (limits.INTENT_BYTES + 1), "too_large"),
        (replace_intent(f"{alg_none_header}.{payload}."), "unsigned"),
        (replace_intent(f"{header}.{altered_payload}.{signature}"), "signature_invalid"),
        (build_submission(shop, mandate, json.dumps(SMALL_REFUND), SigningKey()), "key_unknown"),
        *(
            (build_submission(shop, mandate, params), "malformed")
            for params in (
                "null",
                "[]",
                '{"amount": NaN}',
                '{"order": "o-77", "amount": "1", "amount": "80"}',
            )
        ),
    ]


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"order": "o-77"},
        SMALL_REFUND | {"amount": None},
        SMALL_REFUND | {"amount": 80.0},
        SMALL_REFUND | {"amount": float("nan")},
        SMALL_REFUND | {"amount": "-1"},
        SMALL_REFUND | {"order": "o\0"},
        SMALL_REFUND | {"extra\0": 1},
        SMALL_REFUND | {"order": {"__entity": {}}},
    ],
)
def test_closed_a_missing_mistyped_or_unknown_parameter_is_refused_and_recorded(shop, params):
    outcome = submit_refund(shop, params, key="k")
    assert fetch_verified_summary(shop, outcome)["outcome"]["reason"]["code"] == "params_invalid"
    assert shop.backend.request_log == []

    corrected = submit_refund(shop, key="k")
    assert corrected.state == "succeeded"


def test_closed_bad_requests_get_a_code_and_an_unattributed_record(shop):
    _, mandate = create_agent_with_mandate(shop)
    previous_count = len(list_logged_events(shop.stack, PLATFORM, "input.refused"))
    invalid_cases = build_invalid_submissions(shop, mandate)
    actual_codes = [submit_and_get_code(shop, body) for body, _ in invalid_cases]
    assert actual_codes == [code for _, code in invalid_cases]

    def list_all_new_refusals():
        events = list_logged_events(shop.stack, PLATFORM, "input.refused")[previous_count:]
        return events if len(events) >= len(invalid_cases) else None

    records = wait_until(list_all_new_refusals)
    assert not any("caller" in record for record in records)
    assert list_logged_events(shop.stack, shop.tenant, "intent.refused") == []
    assert shop.backend.request_log == []


def test_closed_bad_records_block_no_partition_and_lose_no_valid_record(shop):
    _, mandate = create_agent_with_mandate(shop)
    invalid_cases = build_invalid_submissions(shop, mandate)
    valid = build_submission(shop, mandate, json.dumps(SMALL_REFUND))
    invalid_headers = [("odd", None), ("reply_to", b"\xff")]
    records = [(body, invalid_headers) for body, _ in invalid_cases]
    records += [(None, []), (valid, [])]
    publish_records(shop.create_bus_user("agent", "operations"), topics.INTENTS.name, records)
    wait_until(lambda: shop.backend.effect_count == 1)

    def get_codes_by_digest():
        return {
            event.get("content_digest"): event["reason"]["code"]
            for event in list_logged_events(shop.stack, PLATFORM, "input.refused")
        }

    wait_until(
        lambda: all(
            get_codes_by_digest().get(digest_bytes(body)) == code
            for body, code in invalid_cases
            if body
        )
    )


def test_closed_a_header_name_that_is_not_utf8_loses_no_valid_record(shop, monkeypatch):
    class NonUtf8String(str):
        def encode(self, *_):
            return b"\xff\xfe"

    monkeypatch.setattr(
        message_accumulator, "DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy
    )
    monkeypatch.setattr(producer, "DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy)
    _, mandate = create_agent_with_mandate(shop)
    valid = build_submission(shop, mandate, json.dumps(SMALL_REFUND))
    publish_records(
        shop.create_bus_user("agent", "operations"),
        topics.INTENTS.name,
        [(b"{}", [(NonUtf8String("ab"), b"")]), (valid, [])],
    )
    wait_until(lambda: shop.backend.effect_count == 1)


def test_closed_expired_tokens_and_tokens_for_another_api_are_refused(shop):
    agent, mandate = create_agent_with_mandate(shop)
    params = json.dumps(SMALL_REFUND)
    authority_key = SigningKey.load(shop.stack.home.path / "keys/authority/key.pem")
    expired = mandate.claims.model_copy(update={"exp": int(time.time()) - 1}).sign(authority_key)

    def submit_with(**overrides):
        return submit_and_get_code(shop, build_submission(shop, mandate, params, **overrides))

    code = submit_with(token=expired)
    assert code == "token_expired"

    code = submit_with(token=mandate.claims.sign(shop.keys["operations"]))
    assert code == "token_invalid"

    code = submit_with(token=shop.stack.home.sign_in("c-104", ["customers"]))
    assert code == "token_invalid"

    code = submit_with(exp=time.time() - 1)
    assert code == "intent_expired"

    code = submit_with(tool="shop.drop")
    assert code == "tool_unknown"

    response = send_http_request(
        shop.stack, "policy", "GET", f"/v1/tenants/{shop.tenant}/approvals", mandate.token
    )
    assert response.status_code == 401
    assert shop.backend.request_log == []

    outcome = agent.act(Mandate(expired), "shop.refund", SMALL_REFUND)
    assert outcome.state == "succeeded"

    shop.admin.revoke("task", mandate.task)
    with expect_refusal("revoked"):
        agent.accept(expired)
    wait_until(lambda: list_logged_events(shop.stack, shop.tenant, "input.refused"))
    logged_events = json.dumps(
        [
            list_logged_events(shop.stack, tenant_id, "input.refused")
            for tenant_id in (shop.tenant, PLATFORM)
        ]
    )
    logs = "".join(path.read_text() for path in (shop.stack.home.path / "logs").iterdir())
    assert not any(token[-40:] in logged_events + logs for token in (expired, mandate.token))


def test_closed_a_forbid_that_errors_refuses(create_tenant):
    shop = create_tenant(
        add_policy(
            "forbid (principal, action, resource) when { context.depth * 9223372036854775807 < 0 };"
        )
    )
    outcome = submit_refund(shop)
    assert get_state_and_code(outcome) == ("refused", "policy_error")
    assert shop.backend.effect_count == 0


@pytest.mark.parametrize("facts_response", [(404, {}), {}, {"open": None}, {"open": "yes"}])
def test_closed_facts_that_are_absent_or_mistyped_refuse(create_tenant, facts_response):
    tenant = create_tenant(
        add_custom_tool({"facts": {"path": "/facts", "fields": {"open": "boolean"}}}),
        backend=MockHttpServer({"/facts": facts_response}),
    )
    outcome = submit_custom_action(tenant)
    assert get_state_and_code(outcome) == ("refused", "facts_missing")
    assert tenant.backend.get_requests("/do") == []
    assert fetch_verified_summary(tenant, outcome)["replayed"]


def test_closed_a_system_of_record_that_is_down_delays_and_does_not_decide(create_tenant):
    facts = respond_in_sequence((503, {}), (401, {}), b"<html>", {"open": True})
    tenant = create_tenant(
        add_custom_tool({"facts": {"path": "/facts", "fields": {"open": "boolean"}}}),
        backend=MockHttpServer({"/facts": facts}),
    )
    outcome = submit_custom_action(tenant)
    assert outcome.state == "succeeded"
    assert [request.path for request in tenant.backend.requests] == ["/facts"] * 5 + ["/do"]


def test_closed_no_attempt_starts_while_the_control_state_cannot_be_read(shop):
    if "kafka" not in shop.stack.get_processes():
        pytest.skip("this Kafka is not the stack's own")
    shop.backend.is_blocking_executor = True
    outcome = submit_refund(shop, wait=0)
    assert shop.backend.executor_blocked.wait(30)
    with pause_process(shop.stack, "kafka"):
        shop.backend.is_blocking_executor = False
        response = send_http_request(shop.stack, "executor", "GET", "/readyz")
        assert response.status_code == 503
        assert shop.backend.effect_count == 0

        revocation = shop.admin.revoke("agent", "payments", wait=0)
    assert revocation.stage == "recorded"

    outcome.wait(60)
    assert outcome.state == "succeeded"
    assert shop.admin.get_containment_report(revocation.tombstone, wait=60).complete


def build_forged_commands(shop):
    """Return altered copies of a real command, none validly sealed by the policy service."""
    first = submit_refund(shop)
    kafka = shop.stack.kafka_admin
    (command,) = [
        record
        for record in read_topic(kafka, topics.COMMANDS.name, kafka.kafka_partitions)
        if first.action.encode() in record.value
    ]
    headers = dict(command.headers)
    event = json.loads(command.value)
    event["id"] = generate_id()
    event["data"]["action"] = generate_id()
    value = json.dumps(event).encode()
    value_from_intent_service = json.dumps(event | {"source": "/remit/intent"}).encode()
    intent_key = SigningKey.load(shop.stack.home.path / "keys/intent/key.pem")
    seals = [(value, ""), (value, headers[topics.SEAL_HEADER].decode())]
    seals += [
        (text, seal_batch([text], key)[0])
        for text, key in (
            (value, SigningKey()),
            (value, intent_key),
            (value_from_intent_service, intent_key),
        )
    ]
    records = [
        (text, list((headers | {topics.SEAL_HEADER: seal.encode()}).items()))
        for text, seal in seals
    ]
    altered_values = headers[topics.VALUES_HEADER].replace(b"o-77", b"o-78")
    altered_headers = headers | {topics.VALUES_HEADER: altered_values}
    return [*records, (command.value, list(altered_headers.items()))]


@pytest.mark.usefixtures("with_acls")
def test_closed_only_policy_may_write_a_command(shop):
    records = build_forged_commands(shop)
    stack = shop.stack
    services = [
        build_user_settings(
            stack.kafka_admin, f"remit-{name}", get_password(stack.home.path, f"kafka-{name}")
        )
        for name in ("intent", "executor", "evidence")
    ]
    for user in (shop.create_bus_user("agent", "operations"), *services):
        with pytest.raises(TopicAuthorizationFailedError):
            publish_records(user, topics.COMMANDS.name, records[:1])


def test_closed_a_forged_command_causes_nothing_even_past_the_acl(create_tenant):
    shop = create_tenant(lambda config: config["tools"]["shop.refund"].pop("business_key"))
    records = build_forged_commands(shop)
    publish_records(shop.stack.kafka_admin, topics.COMMANDS.name, records)
    digests = {digest_bytes(value) for value, _ in records}

    def list_refusal_codes():
        return sorted(
            event["reason"]["code"]
            for event in list_logged_events(shop.stack, PLATFORM, "input.refused")
            if event.get("content_digest") in digests
        )

    # Each record is refused twice: by the executor and by the evidence service.
    wait_until(lambda: len(list_refusal_codes()) == 2 * len(records))
    expected_codes = ["key_unknown"] * 3 + ["signature_invalid", "unsigned", "values_altered"]
    assert list_refusal_codes()[::2] == expected_codes
    assert shop.backend.effect_count == 1


@pytest.mark.parametrize(
    ("number", "code"), [(100, None), (100.0001, "policy_forbids"), (100.00001, "policy_error")]
)
def test_closed_a_number_is_never_rounded_under_a_limit(create_tenant, mock_server, number, code):
    policy = (
        'forbid (principal, action == Action::"do", resource) when { '
        'context.params.n.greaterThan(decimal("100.0")) };'
    )
    tenant = create_tenant(
        combine_edits(
            add_custom_tool({"params": {"n": "number"}}, {"url": mock_server.url}),
            add_policy(policy),
        )
    )
    outcome = submit_custom_action(tenant, {"n": number})
    _, actual_code = get_state_and_code(outcome)
    assert actual_code == code
    assert len(mock_server.requests) == (1 if code is None else 0)


def test_closed_an_empty_string_never_turns_a_path_into_its_collection(shop):
    outcome = submit_refund(shop, SMALL_REFUND | {"order": ""})
    assert outcome.state == "refused"
    assert shop.backend.request_log == []
