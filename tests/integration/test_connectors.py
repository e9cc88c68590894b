"""How the executor calls a system over HTTP: credentials, retries, redirects and permits."""

import base64

import pytest

import remit
from remit_examples.scenarios.quotations import QUOTATION, open_quotation_task
from remit_examples.systems.erp import Erp
from tests.helpers.actions import expect_refusal, get_state_and_code, submit_custom_action
from tests.helpers.config_edits import add_custom_tool
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until

SECRET = "s3cr3t/value+x"


def test_basic_credentials_are_sent_and_redacted_from_results_evidence_and_logs(create_tenant):
    echo_backend = MockHttpServer(
        {"/do": lambda request: {"saw": request.headers["Authorization"], "password": SECRET}}
    )
    tenant = create_tenant(
        add_custom_tool(
            {"call": {"path": "/do", "result": "."}},
            {"credential": {"basic": {"user": "remit", "password": "erp"}}},
        ),
        backend=echo_backend,
    )
    tenant.write_secret("executor", "erp", f"{SECRET}\r\n")
    outcome = submit_custom_action(tenant)
    encoded_credentials = base64.b64encode(f"remit:{SECRET}".encode()).decode()
    assert echo_backend.requests[0].headers["Authorization"] == f"Basic {encoded_credentials}"
    assert outcome.result == {"saw": "Basic [secret]", "password": "[secret]"}

    bundle_json = tenant.admin.get_bundle(outcome).model_dump_json()
    logs = "".join(path.read_text() for path in (tenant.stack.home.path / "logs").iterdir())
    assert SECRET not in bundle_json + logs
    assert encoded_credentials not in bundle_json + logs


def test_an_oauth_token_is_cached_until_it_is_refused(create_tenant, mock_server):
    mock_server.responses["/token"] = respond_in_sequence(
        *({"access_token": token, "expires_in": 3600} for token in ("first-token", "second-token"))
    )
    oauth = {
        "token_url": f"{mock_server.url}/token",
        "client_id": "remit",
        "secret": "client",
        "scope": "pay",
    }
    tenant = create_tenant(
        add_custom_tool({}, {"credential": {"oauth": oauth}}),
        backend=MockHttpServer({"/do": respond_in_sequence({}, (401, {}), {})}),
    )
    tenant.write_secret("executor", "client", SECRET)
    states = [submit_custom_action(tenant).state for _ in range(2)]
    assert states == ["succeeded"] * 2

    authorizations = [request.headers["Authorization"] for request in tenant.backend.requests]
    assert authorizations == ["Bearer first-token", "Bearer first-token", "Bearer second-token"]

    token_bodies = [request.body for request in mock_server.requests]
    assert token_bodies == [b"grant_type=client_credentials&scope=pay"] * 2


def test_a_missing_secret_sends_nothing(create_tenant):
    tenant = create_tenant(
        add_custom_tool({"attempts": 1}, {"credential": {"bearer": "absent"}}),
        backend=MockHttpServer(),
    )
    outcome = submit_custom_action(tenant, wait=0)
    wait_until(lambda: outcome.wait(0.1).reason)
    assert get_state_and_code(outcome) == ("executing", "system_unavailable")
    assert tenant.backend.requests == []
    assert "absent is missing" in outcome.reason.detail

    tenant.write_secret("executor", "absent", SECRET)
    outcome.wait(60)
    assert outcome.state == "succeeded"


def test_a_changed_etag_is_decided_again_on_fresh_facts(create_tenant):
    facts = respond_in_sequence(
        *((200, {"open": True}, {"ETag": etag}) for etag in ('"1"', '"1"', 'W/"it\'s\\2"'))
    )
    tool = {
        "facts": {"path": "/facts", "fields": {"open": "boolean"}},
        "call": {"path": "/do", "method": "PUT", "headers": {"If-Match": "$version"}},
    }
    tenant = create_tenant(
        add_custom_tool(tool),
        backend=MockHttpServer({"/facts": facts, "/do": respond_in_sequence((412, {}), {})}),
    )
    outcome = submit_custom_action(tenant)
    assert outcome.state == "succeeded"

    etags = [request.headers["If-Match"] for request in tenant.backend.get_requests("/do")]
    assert etags == ['"1"', 'W/"it\'s\\2"']


def test_retries_honor_retry_after_and_are_bounded(create_tenant):
    tenant = create_tenant(
        add_custom_tool({"attempts": 3}),
        backend=MockHttpServer(
            {"/do": respond_in_sequence((429, {}, {"Retry-After": "2"}), (429, {}))}
        ),
    )
    outcome = submit_custom_action(tenant)
    assert get_state_and_code(outcome) == ("failed", "system_unavailable")

    first, second, _ = tenant.backend.requests
    assert second.received_at - first.received_at >= 2


@pytest.mark.parametrize(("final_status", "state"), [("paid", "succeeded"), ("declined", "failed")])
def test_a_pending_call_is_polled_and_never_sent_again(create_tenant, final_status, state):
    reply_rules = [
        {"when": {"status": "pending"}, "means": "pending"},
        {"when": {"status": "declined"}, "means": "failed"},
    ]
    lookup = {"path": "/find", "absent_status": 404, "answers": reply_rules, "closes": True}
    tool = {
        "call": {"path": "/do", "answers": reply_rules, "object": "id"},
        "doubt": {"mode": "lookup", "lookup": lookup},
    }
    system = MockHttpServer(
        {
            "/do": {"status": "pending", "id": "p-1"},
            "/find": respond_in_sequence(
                (404, {}), {"status": "pending"}, {"status": final_status}
            ),
        }
    )
    outcome = submit_custom_action(create_tenant(add_custom_tool(tool), backend=system))
    assert outcome.state == state
    assert len(system.get_requests("/do")) == 1
    assert outcome.object == "p-1"


def test_an_allowed_destination_cannot_redirect_the_data_elsewhere(create_tenant, mock_server):
    tenant = create_tenant(
        add_custom_tool({}),
        backend=MockHttpServer({"/do": (307, {}, {"Location": mock_server.url})}),
    )
    outcome = submit_custom_action(tenant)
    assert outcome.state == "unknown"
    assert mock_server.requests == []


def test_a_value_that_would_change_the_path_is_never_sent(create_tenant):
    tenant = create_tenant(
        add_custom_tool(
            {"params": {"id": "string"}, "call": {"path": "/orders/$params.id/cancel"}}
        ),
        backend=MockHttpServer(),
    )
    outcome = submit_custom_action(tenant, {"id": ".."})
    assert get_state_and_code(outcome) == ("failed", "call_invalid")
    assert tenant.backend.requests == []


def test_a_permit_carries_the_chain_to_a_system_that_asks_for_it(create_tenant):
    tenant = create_tenant(
        add_custom_tool({"params": {"n": "integer"}}, {"permit": True, "timeout": "60s"}),
        backend=MockHttpServer(),
    )
    root = tenant.create_person("c-104", "customers").open_task("do", agent="operations")
    outcome = tenant.create_agent("payments").act(
        tenant.create_agent("operations").delegate(root, "payments"), "do", {"n": 1}
    )
    permit_token = tenant.backend.requests[0].headers["Remit-Permit"]
    trust = tenant.admin.get_trust()
    permit = remit.verify_permit(
        permit_token, trust, tenant=tenant.tenant, system="shop", params={"n": 1}
    )
    assert permit.action == outcome.action
    assert permit.subject.id == "c-104"
    assert permit.act.sub == "payments"
    assert permit.act.act.sub == "operations"

    for mismatch in ({"system": "other"}, {"system": "shop", "params": {"n": 2}}):
        with expect_refusal("forbidden"):
            remit.verify_permit(permit_token, trust, tenant=tenant.tenant, **mismatch)


def test_the_quotation_system_is_connected_by_configuration_alone(create_tenant):
    tenant = create_tenant(None, "sales", Erp())
    quoter, mandate = open_quotation_task(tenant)
    tenant.backend.faults.append("lose_reply")
    items = [{"material": "TG11", "quantity": "2"}, {"material": "TG12", "quantity": "1.5"}]
    outcome = quoter.act(
        mandate, "quotation.create", QUOTATION | {"items": items, "discount": "10"}
    ).wait(30)
    assert outcome.object == "20000001"
    assert outcome.result["TotalNetAmount"] == "372.60"

    revocation = tenant.admin.revoke("task", mandate.task, compensate=True)
    assert tenant.admin.get_containment_report(revocation.tombstone, wait=30).complete

    stored_items = tenant.backend.quotations["20000001"]["to_Item"]["results"]
    assert [item["SalesDocumentRjcnReason"] for item in stored_items] == ["70", "70"]
