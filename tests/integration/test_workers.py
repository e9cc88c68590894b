"""Effect commands on the bus: through the SDK's worker, and as two plain HTTP calls."""

import json

import pytest

from remit import Done, Failed, NotApplied, SigningKey
from remit_contracts import topics
from remit_contracts.api_schemas import PROOF_HEADER
from remit_contracts.mandates import Proof
from remit_contracts.permits import Report
from tests.helpers.actions import fetch_verified_summary, get_state_and_code
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.database import list_logged_events
from tests.helpers.http import send_http_request
from tests.helpers.kafka import read_topic
from tests.helpers.polling import wait_until


def submit_shipment(shop, parcel="parcel-secret-1", **options):
    """Submit a shipment under a new task, and return the outcome."""
    mandate = shop.create_person("c-104", "customers").open_task("shipping", agent="operations")
    return shop.create_agent("operations").act(
        mandate, "warehouse.ship", {"parcel": parcel}, **options
    )


def submit_and_wait_for_command(shop):
    """Submit a shipment, and return its outcome once the command is offered to workers."""
    outcome = submit_shipment(shop, wait=0)
    wait_until(lambda: shop.admin.preview_revocation("tool", "warehouse.ship").get("commands"))
    return outcome


def redeem_command(shop, outcome, key=None):
    """Redeem the action's command with `key` (default: the warehouse's key)."""
    proof = Proof.create(f"redeem:{outcome.action}", "").sign(key or shop.keys["warehouse"])
    return send_http_request(
        shop.stack,
        "executor",
        "POST",
        f"/v1/tenants/{shop.tenant}/effects/{outcome.action}/redeem",
        headers={PROOF_HEADER: proof},
    )


def send_report(shop, effect, key=None, outcome="succeeded"):
    """Report the effect's outcome, signed with `key`, and return the response."""
    signed_report = Report(permit=effect["permit"], outcome=outcome, object="s-1").sign(
        key or shop.keys["warehouse"]
    )
    return send_http_request(
        shop.stack,
        "executor",
        "POST",
        f"/v1/tenants/{shop.tenant}/effects/{effect['action']}/report",
        json={"report": signed_report},
    )


def test_a_worker_carries_out_commands_and_signs_their_outcomes(shop):
    worker = shop.create_worker("warehouse")
    attempted_parcels = []

    @worker.tool("warehouse.ship")
    def ship_parcel(effect):
        parcel = effect.params["parcel"]
        attempted_parcels.append(parcel)
        if parcel == "bad":
            raise Failed("No such parcel")
        if parcel == "crash":
            raise KeyError("No such parcel")
        if parcel == "later" and effect.attempt == 1:
            raise NotApplied("No such parcel")
        return Done(object=f"s-{parcel}", result={"weight": 1.5})

    shop.start_worker(worker)
    outcomes = [submit_shipment(shop, parcel) for parcel in ("good", "bad", "later", "crash")]
    states = [outcome.state for outcome in outcomes]
    assert states == ["succeeded", "failed", "succeeded", "unknown"]
    assert attempted_parcels == ["good", "bad", "later", "later", "crash"]
    assert outcomes[0].object == "s-good"
    assert outcomes[0].result == {"weight": 1.5}
    assert [outcome.system_message for outcome in outcomes] == [None, "No such parcel", None, None]

    (signed_report,) = [
        value
        for _, name, value in map(json.loads, shop.admin.get_bundle(outcomes[0]).values)
        if name == "report"
    ]
    assert Report.verify(signed_report, [shop.keys["warehouse"].id]).object == "s-good"
    assert fetch_verified_summary(shop, outcomes[0])["replayed"]


def test_a_command_withholds_its_values_and_is_redeemed_once(create_tenant):
    second_warehouse_key = SigningKey()
    other_system_key = SigningKey()
    shop = create_tenant(
        combine_edits(
            lambda config: config["systems"]["warehouse"]["keys"].append(second_warehouse_key.id),
            set_config_value("systems/shop/keys", other_system_key.id),
        )
    )
    kafka = shop.create_bus_user("system", "warehouse")
    outcome = submit_and_wait_for_command(shop)
    (command,) = wait_until(
        lambda: read_topic(kafka, topics.EFFECT_COMMANDS.get_member_name(shop.tenant, "warehouse"))
    )
    assert outcome.action.encode() in command.value
    assert "parcel-secret" not in repr(command)

    status_codes = [
        redeem_command(shop, outcome, key).status_code
        for key in (other_system_key, shop.keys["operations"])
    ]
    assert status_codes == [404, 401]

    effect = redeem_command(shop, outcome).json()
    assert effect["params"] == {"parcel": "parcel-secret-1"}

    status_codes = [
        redeem_command(shop, outcome, key).status_code for key in (None, second_warehouse_key)
    ]
    assert status_codes == [404, 404]

    response = send_report(shop, effect, second_warehouse_key)
    assert response.status_code == 401

    states = [
        send_report(shop, effect, outcome=reported).json()["state"]
        for reported in ("succeeded", "succeeded", "failed")
    ]
    assert states == ["succeeded"] * 3

    outcome.wait(30)
    assert outcome.object == "s-1"


def test_redeeming_runs_the_gate(shop):
    outcome = submit_and_wait_for_command(shop)
    shop.apply(set_config_value("sign_in/groups", {}))
    response = redeem_command(shop, outcome)
    assert response.status_code == 403
    assert "parcel-secret" not in response.text

    outcome.wait(30)
    assert get_state_and_code(outcome) == ("refused", "outside_subject_role")


def test_an_unredeemed_command_expires(create_tenant):
    shop = create_tenant(set_config_value("systems/warehouse/redeem_within", "500ms"))
    outcome = submit_shipment(shop)
    assert get_state_and_code(outcome) == ("expired", "not_redeemed")

    response = redeem_command(shop, outcome)
    assert response.status_code == 404
    assert fetch_verified_summary(shop, outcome)["outcome"]["attempts"] == []


@pytest.mark.parametrize("is_settled_first", [False, True])
def test_a_late_report_settles_or_contradicts_an_unknown_outcome(create_tenant, is_settled_first):
    shop = create_tenant(set_config_value("systems/warehouse/timeout", "300ms"))
    outcome = submit_and_wait_for_command(shop)
    effect = redeem_command(shop, outcome).json()
    (unsettled,) = wait_until(shop.admin.list_unsettled)
    if is_settled_first:
        shop.admin.settle(unsettled, applied=False)
    response = send_report(shop, effect)
    outcome.wait(30)
    expected_state = "failed" if is_settled_first else "succeeded"
    assert response.json()["state"] == expected_state
    assert outcome.state == expected_state

    if is_settled_first:
        anomalies = wait_until(lambda: list_logged_events(shop.stack, shop.tenant, "anomaly.found"))
        assert anomalies[0]["rule"] == "evidence_gap"


def test_a_second_success_is_reported_as_a_contradiction(create_tenant, mock_server):
    mock_server.responses["/find"] = {"found": []}
    doubt = {"mode": "lookup", "lookup": {"path": "/find", "matches": "found", "closes": True}}
    shop = create_tenant(
        combine_edits(
            set_config_value("systems/warehouse/timeout", "500ms"),
            set_config_value("systems/warehouse/url", mock_server.url),
            set_config_value("tools/warehouse.ship/doubt", doubt),
        )
    )
    outcome = submit_and_wait_for_command(shop)
    first = redeem_command(shop, outcome).json()

    def try_to_redeem():
        response = redeem_command(shop, outcome)
        return response.json() if response.is_success else None

    second = wait_until(try_to_redeem)
    states = [send_report(shop, effect).json()["state"] for effect in (second, second, first)]
    assert states == ["succeeded"] * 3

    (refusal,) = wait_until(
        lambda: [
            refusal["reason"]
            for refusal in list_logged_events(shop.stack, shop.tenant, "input.refused")
            if refusal["reason"]["code"] == "outcome_contradicted"
        ]
    )
    assert "had already succeeded, and its attempt 1 has applied" in refusal["detail"]
