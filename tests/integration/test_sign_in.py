"""Which tokens of an OpenID provider sign a person in."""

import time
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from tests.helpers.actions import (
    create_person_with_token,
    expect_refusal,
    fetch_verified_summary,
)
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.constants import SMALL_REFUND
from tests.helpers.http import send_http_request
from tests.helpers.identity import MockIssuer, open_refund_task
from tests.helpers.polling import wait_until


def trust_issuer(issuer, **overrides):
    """Return an edit that adds `issuer` as a second sign-in provider."""
    provider = {
        "issuer": issuer,
        "audience": "remit",
        "groups": {"shoppers": "customer", "leads": "supervisor"},
    } | overrides
    return lambda config: config.update(sign_in=[config["sign_in"], provider])


def fetch_id_token(issuer, subject, client):
    """Run the authorization code flow as `subject`, and return the ID token."""
    client_params = {"client_id": client, "redirect_uri": "http://127.0.0.1/back"}
    consent = httpx.post(
        f"{issuer}/oauth2/authorize",
        params=client_params | {"response_type": "code", "scope": "openid profile"},
        data={"sub": subject},
    )
    code = parse_qs(urlsplit(consent.headers["location"]).query)["code"][0]
    return httpx.post(
        f"{issuer}/oauth2/token",
        data=client_params | {"grant_type": "authorization_code", "code": code},
        auth=(client, "any"),
    ).json()["id_token"]


def test_a_person_signs_in_with_an_outside_provider(create_tenant, outside_provider):
    shop = create_tenant(trust_issuer(outside_provider))
    token = fetch_id_token(outside_provider, "c-104", "remit")
    mandate = open_refund_task(create_person_with_token(shop, token))
    outcome = shop.create_agent("operations").act(mandate, "shop.refund", SMALL_REFUND)
    assert outcome.state == "succeeded"
    assert fetch_verified_summary(shop, outcome)["actors"]["subject"] == f"{outside_provider}#c-104"

    with expect_refusal("sign_in_invalid"):
        open_refund_task(
            create_person_with_token(shop, fetch_id_token(outside_provider, "c-104", "another-app"))
        )
    with expect_refusal("outside_subject_role"):
        open_refund_task(
            create_person_with_token(shop, fetch_id_token(outside_provider, "no-groups", "remit"))
        )
    with expect_refusal("sign_in_invalid"):
        open_refund_task(
            create_person_with_token(
                create_tenant(), fetch_id_token(outside_provider, "c-104", "remit")
            )
        )


def test_a_providers_new_key_is_accepted_and_its_old_key_refused(create_tenant, mock_server):
    issuer = MockIssuer(mock_server)
    shop = create_tenant(trust_issuer(issuer.url))
    old_token = issuer.issue_token()
    open_refund_task(create_person_with_token(shop, old_token))
    issuer.rotate_key()

    def is_new_key_accepted():
        path = f"/v1/tenants/{shop.tenant}/tasks"
        body = {"template": "shipping", "agent": "operations"}
        token = issuer.issue_token()
        return send_http_request(shop.stack, "authority", "POST", path, token, json=body).is_success

    wait_until(is_new_key_accepted)
    with expect_refusal("sign_in_invalid"):
        open_refund_task(create_person_with_token(shop, old_token))


def test_a_token_that_is_not_a_persons_current_sign_in_is_refused(create_tenant, mock_server):
    issuer = MockIssuer(mock_server)
    workload = set_config_value(
        "agents/research/workloads",
        {"issuer": issuer.url, "subject": "system:serviceaccount:agents:research"},
    )
    shop = create_tenant(combine_edits(trust_issuer(issuer.url), workload))
    header, payload, signature = issuer.issue_token().split(".")
    for token in (
        issuer.issue_token(exp=int(time.time()) - 60),
        issuer.issue_token(exp=None),
        issuer.issue_token(aud="other"),
        issuer.issue_token(aud=None),
        issuer.issue_token(iss=f"{issuer.url}/"),
        issuer.issue_token(act={"sub": "an-agent"}),
        issuer.issue_token("client-7", azp="client-7"),
        issuer.issue_token("system:serviceaccount:agents:research"),
        f"{header}.{issuer.issue_token('admin').split('.')[1]}.{signature}",
        f"eyJhbGciOiJub25lIn0.{payload}.",
        "not-a-token",
    ):
        with expect_refusal("sign_in_invalid"):
            open_refund_task(create_person_with_token(shop, token))
    with expect_refusal("forbidden"):
        create_person_with_token(shop, issuer.issue_token("admin")).apply(shop.config)


def test_a_token_for_a_longer_audience_is_not_taken_for_the_platforms(create_tenant):
    shop = create_tenant(set_config_value("sign_in/audience", "api://remit-acme"))
    token = shop.stack.home.sign_in("admin", audience="api://remit-acme")
    assert create_person_with_token(shop, token).get_caller().roles == ["owner"]
    assert shop.admin.get_caller().roles == []


@pytest.mark.parametrize(
    ("claims", "subject_types", "stable_claim"),
    [
        ({"cid": "0oa1", "uid": "00u1"}, ["public"], "uid"),
        ({"tid": "t", "oid": "00u1"}, ["pairwise"], "oid"),
        ({"employee": "00u1"}, ["pairwise"], "employee"),
    ],
)
def test_a_gateway_refuses_a_subject_that_differs_by_application(
    create_tenant, mock_server, claims, subject_types, stable_claim
):
    issuer = MockIssuer(mock_server)
    mock_server.responses["/.well-known/openid-configuration"]["subject_types_supported"] = (
        subject_types
    )
    shop = create_tenant(
        combine_edits(
            trust_issuer(issuer.url), set_config_value("agents/operations/audience", "gateway")
        )
    )
    token = issuer.issue_token("for-this-application", aud="gateway", **claims)
    with expect_refusal("sign_in_invalid") as exc_info:
        shop.create_agent("operations").open_session("shipping", token=token)
    assert "subject_claim" in str(exc_info.value)

    shop.apply(lambda config: config["sign_in"][1].update(subject_claim=stable_claim))
    session = shop.create_agent("operations").open_session("shipping", token=token)
    assert session.subject.id == "00u1"


def test_a_token_that_omits_its_groups_is_explained_unless_the_person_has_a_role(
    create_tenant, mock_server
):
    issuer = MockIssuer(mock_server)
    shop = create_tenant(trust_issuer(issuer.url, people={"listed": "customer"}))
    overage = {"groups": None, "_claim_names": {"groups": "src1"}}
    with expect_refusal("sign_in_invalid") as exc_info:
        create_person_with_token(shop, issuer.issue_token(**overage)).get_caller()
    assert "omits their groups" in str(exc_info.value)
    listed = create_person_with_token(shop, issuer.issue_token("listed", **overage))
    assert listed.get_caller().roles == ["customer"]
