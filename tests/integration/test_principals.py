"""Callers other than an agent with a key and a person's mandate: workloads, grants and people."""

from datetime import timedelta

import pytest

import remit
from remit_contracts.types import get_current_time
from tests.helpers.actions import (
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
)
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.identity import MockIssuer, open_refund_task


@pytest.mark.parametrize("kind", ["kubernetes", "spiffe"])
def test_a_workload_token_proves_an_instance(create_tenant, mock_server, tmp_path, kind):
    if kind == "spiffe":
        issuer = MockIssuer(mock_server, "ES256", "jwt-svid")
        subject = "spiffe://acme.example/operations"
        claims = {"iss": None, "iat": None}
        workload = {
            "issuer": "spiffe://acme.example",
            "jwks_url": f"{issuer.url}/keys",
            "subject": subject,
        }
    else:
        issuer = MockIssuer(mock_server)
        subject = "system:serviceaccount:agents:operations"
        claims = {}
        workload = {"issuer": issuer.url, "subject": subject}
    shop = create_tenant(
        combine_edits(
            set_config_value("agents/operations/workloads", workload),
            set_config_value("agents/operations/keys", []),
        )
    )
    mandate = open_refund_task(shop.create_person("c-104", "customers"))
    token_path = tmp_path / "token"
    agent = remit.Agent(
        "operations",
        workload_token_file=token_path,
        model="m-1",
        tenant=shop.tenant,
        endpoints=shop.stack.endpoints,
    )
    for wrong_token, code in (
        (issuer.issue_token(f"{subject}-2", **claims), "token_not_held"),
        (issuer.issue_token(subject, aud="other", **claims), "sign_in_invalid"),
    ):
        token_path.write_text(wrong_token)
        with expect_refusal(code):
            agent.act(mandate, "shop.refund", SMALL_REFUND)
    token_path.write_text(issuer.issue_token(subject, **claims) + "\n")
    actors = fetch_verified_summary(shop, agent.act(mandate, "shop.refund", SMALL_REFUND))["actors"]
    assert actors["attested"]["workload"] == f"{workload['issuer']}#{subject}"
    assert actors["claimed"]["model"] == "m-1"
    assert shop.backend.effect_count == 1


def test_an_unattended_workflow_acts_under_a_grant_and_cannot_designate(create_tenant):
    grant = {
        "agent": "operations",
        "roles": "support",
        "expires_at": (get_current_time() + timedelta(days=1)).isoformat(),
    }
    shop = create_tenant(
        combine_edits(
            set_config_value("grants/nightly", grant),
            set_config_value("tasks/refund/roles", ["customer", "support"]),
        )
    )
    agent = shop.create_agent("operations")
    mandate = agent.open_task("refund", grant="nightly", order="o-77")
    outcome = agent.act(mandate, "shop.reviews", {"product": "x"})
    assert fetch_verified_summary(shop, outcome)["actors"]["subject"] == "grant#nightly"

    outcome = agent.act(mandate, "shop.refund", SMALL_REFUND)
    assert get_state_and_code(outcome) == ("refused", "not_designated")

    with expect_refusal("hop_forbidden"):
        shop.create_agent("concierge").open_task("refund", grant="nightly", order="o-77")
    shop.apply(set_config_value("grants/nightly/expires_at", get_current_time().isoformat()))
    outcome = agent.act(mandate, "shop.reviews", {"product": "x"})
    assert get_state_and_code(outcome) == ("refused", "outside_subject_role")


def test_a_person_acts_directly_only_with_that_power(shop):
    with expect_refusal("forbidden"):
        shop.create_person("c-104", "customers").act("shop.refund", SMALL_REFUND, key="k")
    shop.apply(set_config_value("roles/customer/powers", "act"))
    outcome = shop.create_person("c-208", "customers").act("shop.refund", SMALL_REFUND, key="k")
    assert get_state_and_code(outcome) == ("refused", "outside_subject_role")

    pending = shop.create_person("c-104", "customers").act("shop.refund", LARGE_REFUND, key="k")
    shop.approve("supervisor-1", pending)
    pending.wait(30)
    assert fetch_verified_summary(shop, pending)["replayed"]
    assert pending.state == "succeeded"
