"""How SCIM provisions people, and removes their authority."""

import json

import pytest
import scim2_models

from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_refund,
)
from tests.helpers.config_edits import add_machine, set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.http import send_http_request
from tests.helpers.identity import open_refund_task


@pytest.fixture
def scim_tenant(create_tenant):
    """A shop with a SCIM client. `call_scim` sends a request, and `user_id` is c-104's id."""
    shop = create_tenant(add_machine("directory", "provision"))

    def call_scim(method, path, body=None, status=None, **query):
        headers = {"Content-Type": "application/scim+json"}
        response = send_http_request(
            shop.stack,
            "authority",
            method,
            f"/v1/tenants/{shop.tenant}/scim/v2/{path}",
            "directory",
            json=body,
            headers=headers,
            params=query,
        )
        if status is None:
            assert response.is_success, response.text
        else:
            assert response.status_code == status, response.text
        return response.json() if response.content else None

    shop.call_scim = call_scim
    shop.user_id = call_scim(
        "POST",
        "Users",
        {"userName": "Zoë@example.com", "externalId": "c-104", "name": {"givenName": "Zoë"}},
        201,
    )["id"]
    return shop


@pytest.mark.parametrize(
    ("method", "body"),
    [
        ("PATCH", {"Operations": [{"op": "replace", "value": {"active": False}}]}),
        (
            "PATCH",
            {
                "Operations": [
                    {"op": "Add", "path": 'emails[type eq "work"].value', "value": "x"},
                    {"op": "Replace", "path": "active", "value": "False"},
                ]
            },
        ),
        ("PUT", {"userName": "Zoë@example.com", "externalId": "c-104", "active": False}),
        ("DELETE", None),
    ],
)
def test_a_deprovisioned_user_loses_authority_without_signing_in_again(scim_tenant, method, body):
    agent, mandate = create_agent_with_mandate(scim_tenant)
    outcome = agent.act(mandate, "shop.orders", {})
    assert outcome.state == "succeeded"

    scim_tenant.call_scim(method, f"Users/{scim_tenant.user_id}", body)
    outcome = agent.act(mandate, "shop.refund", SMALL_REFUND)
    assert get_state_and_code(outcome) == ("refused", "outside_subject_role")
    assert fetch_verified_summary(scim_tenant, outcome)["replayed"]

    for refused_call in (
        lambda: agent.accept(mandate),
        lambda: create_agent_with_mandate(scim_tenant),
    ):
        with expect_refusal("outside_subject_role"):
            refused_call()


@pytest.mark.parametrize(
    "removal",
    [
        {"op": "remove", "path": 'members[value eq "USER"]'},
        {"op": "Remove", "path": "members", "value": [{"value": "USER"}]},
        {"op": "replace", "path": "members", "value": []},
    ],
)
def test_group_changes_override_what_a_token_says(scim_tenant, removal):
    group_id = scim_tenant.call_scim(
        "POST", "Groups", {"displayName": "customers", "members": [{"value": scim_tenant.user_id}]}
    )["id"]
    agent = scim_tenant.create_agent("operations")
    mandate = open_refund_task(scim_tenant.create_person("c-104"))
    outcome = agent.act(mandate, "shop.orders", {})
    assert outcome.state == "succeeded"

    operation = json.loads(json.dumps(removal).replace("USER", scim_tenant.user_id))
    scim_tenant.call_scim("PATCH", f"Groups/{group_id}", {"Operations": [operation]})
    outcome = agent.act(mandate, "shop.orders", {})
    assert get_state_and_code(outcome) == ("refused", "outside_subject_role")

    with expect_refusal("outside_subject_role"):
        submit_refund(scim_tenant)


def test_scim_responses_conform_to_the_standard(scim_tenant):
    users = scim2_models.ListResponse[scim2_models.User].model_validate(
        scim_tenant.call_scim("GET", "Users", filter='userName eq "zoë@example.com"')
    )
    assert [(user.id, user.active) for user in users.resources] == [(scim_tenant.user_id, True)]

    response_body = scim_tenant.call_scim("GET", "Users", filter='externalId eq "nobody"')
    assert response_body["totalResults"] == 0

    for method, path, body, status in (
        ("POST", "Users", {"userName": "x", "externalId": "c-104"}, 409),
        ("POST", "Users", {"userName": "x"}, 400),
        ("GET", "Users/none", None, 404),
    ):
        response_body = scim_tenant.call_scim(method, path, body, status)
        assert scim2_models.Error.model_validate(response_body).status == status


def test_under_scim_an_unknown_person_is_refused_and_names_match_without_case(scim_tenant):
    with expect_refusal("sign_in_invalid") as exc_info:
        open_refund_task(scim_tenant.create_person("c-208", "customers"))
    assert "neither SCIM nor `people` knows c-208" in str(exc_info.value)
    assert scim_tenant.create_person("Supervisor-1").get_caller().roles == ["supervisor"]

    scim_tenant.apply(set_config_value("sign_in/people/c-104", "supervisor"))
    outcome = submit_refund(scim_tenant, LARGE_REFUND)
    with expect_refusal("duties_not_separate"):
        scim_tenant.create_person("C-104").get_approval(outcome.action)


def test_a_filter_can_ask_whether_a_group_has_a_member(scim_tenant):
    call_scim = scim_tenant.call_scim
    user = scim_tenant.user_id
    group = call_scim("POST", "Groups", {"displayName": "a and b", "members": [{"value": user}]})[
        "id"
    ]
    for text, expected_count in (
        (f'id eq "{group}" and members eq "{user}"', 1),
        (f'id eq "{group}" AND members[value eq "{user}"]', 1),
        (f'displayName eq "a and b" and members.value eq "{user}"', 1),
        (f'id eq "{group}" and members eq "other"', 0),
        (f'id eq "other" and members eq "{user}"', 0),
    ):
        assert call_scim("GET", "Groups", filter=text)["totalResults"] == expected_count, text
    for text in ('id eq "a" or id eq "b"', 'id eq "a" and ', 'title eq "a"', r'id eq "\U0041"'):
        assert call_scim("GET", "Groups", status=400, filter=text)["scimType"] == "invalidFilter"


def test_the_server_describes_itself_and_locates_a_new_resource(scim_tenant):
    call_scim = scim_tenant.call_scim
    config = scim2_models.ServiceProviderConfig.model_validate(
        call_scim("GET", "ServiceProviderConfig")
    )
    assert config.patch.supported
    for path, model in (
        ("Schemas", scim2_models.Schema),
        ("ResourceTypes", scim2_models.ResourceType),
    ):
        page = scim2_models.ListResponse[model].model_validate(call_scim("GET", path))
        assert [resource.name for resource in page.resources] == ["User", "Group"]

    path = f"/v1/tenants/{scim_tenant.tenant}/scim/v2/Groups"
    group = {"displayName": "a"}
    response = send_http_request(
        scim_tenant.stack, "authority", "POST", path, "directory", json=group
    )
    assert response.headers["Location"] == f"{path}/{response.json()['id']}"
    assert call_scim("POST", "Groups", group, 409)["scimType"] == "uniqueness"
