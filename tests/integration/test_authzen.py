"""The policy service answers AuthZEN evaluation requests and causes no effect."""

import json

from tests.helpers.actions import create_agent_with_mandate
from tests.helpers.config_edits import add_machine, combine_edits
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.database import list_logged_events
from tests.helpers.http import send_http_request
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.prerequisites import get_shared_path

# Both tables are keyed by the first eight characters of a subject id.
ROLES = {
    "CiRmZDA2": ["admin", "evil-genius"],
    "CiRmZDE2": ["editor"],
    "CiRmZDI2": ["editor"],
    "CiRmZDM2": ["viewer"],
    "CiRmZDQ2": ["viewer"],
}
EMAILS = {
    "CiRmZDA2": "rick@the-citadel.com",
    "CiRmZDE2": "morty@the-citadel.com",
    "CiRmZDI2": "summer@the-smiths.com",
    "CiRmZDM2": "beth@the-smiths.com",
    "CiRmZDQ2": "jerry@the-smiths.com",
}


def request_evaluation(tenant, body, path="evaluation", token="gateway"):
    """Post `body` to the tenant's AuthZEN endpoint `path`, and return the response."""
    return send_http_request(
        tenant.stack,
        "policy",
        "POST",
        f"/v1/tenants/{tenant.tenant}/access/v1/{path}",
        token,
        json=body,
        headers={"X-Request-ID": "r-9"},
    )


def build_todo_edit(subjects):
    """Return an edit that turns the tenant into the AuthZEN working group's to-do scenario."""

    def edit(config):
        tool_with_owner = {
            "params": {"ownerID": "string"},
            "facts": {"path": "/users/$subject", "fields": {"email": "string"}},
        }
        tools = {
            "can_read_user": {},
            "can_read_todos": {},
            "can_create_todo": {},
            "can_update_todo": tool_with_owner,
            "can_delete_todo": tool_with_owner,
        }
        owner_only = {"params": {"ownerID": {"equals_fact": "email"}}}
        viewer = {"can_read_user": {}, "can_read_todos": {}}
        editor = viewer | {
            "can_create_todo": {},
            "can_update_todo": owner_only,
            "can_delete_todo": owner_only,
        }
        roles = {
            "viewer": viewer,
            "editor": editor,
            "admin": editor | {"can_delete_todo": {}},
            "evil-genius": editor | {"can_update_todo": {}},
        }
        config |= {
            "sign_in": {
                "issuer": "local",
                "people": {"admin": "owner"}
                | {subject_id: ROLES[subject_id[:8]] for subject_id in subjects},
            },
            "roles": {"owner": config["roles"]["owner"]}
            | {name: {"tools": permissions} for name, permissions in roles.items()},
            "tools": {
                name: {"kind": "write", "system": "shop"} | fields for name, fields in tools.items()
            },
            "policies": {"all.cedar": "permit (principal, action, resource);"},
            **{part: {} for part in ("agents", "tasks", "approvals")},
        }

    return edit


def test_the_authzen_interop_cases_get_their_expected_decisions(create_tenant):
    cases = json.loads(get_shared_path("authzen-interop/todo-decisions-1_0-02.json").read_text())
    subjects = {case["request"]["subject"]["id"] for case in cases["evaluation"]}
    users = MockHttpServer(
        {f"/users/{subject_id}": {"email": EMAILS[subject_id[:8]]} for subject_id in subjects}
    )
    tenant = create_tenant(
        combine_edits(build_todo_edit(subjects), add_machine("gateway", "decide")), backend=users
    )
    decisions = [
        request_evaluation(tenant, case["request"]).json()["decision"]
        for case in cases["evaluation"]
    ]
    assert decisions == [case["expected"] for case in cases["evaluation"]]

    for case in cases["evaluations"]:
        response = request_evaluation(tenant, case["request"], "evaluations")
        evaluations = response.json()["evaluations"]
        decisions = [{"decision": evaluation["decision"]} for evaluation in evaluations]
        assert decisions == case["expected"]
    assert len(cases["evaluation"]) == 40
    assert len(cases["evaluations"]) == 3


def test_a_shadow_run_is_authenticated_recorded_and_causes_nothing(create_tenant):
    shop = create_tenant(add_machine("gateway", "decide"))
    _, mandate = create_agent_with_mandate(shop)
    defaults = {
        "subject": {"type": "user", "id": "c-104"},
        "action": {"name": "shop.refund"},
        "context": {"token": mandate.token},
    }
    evaluations = [
        {"resource": {"type": "refund", "id": "new", "properties": params}}
        for params in (SMALL_REFUND, LARGE_REFUND, SMALL_REFUND | {"order": "o-78"}, {})
    ]
    response = request_evaluation(shop, defaults | {"evaluations": evaluations}, "evaluations")
    decisions = [
        evaluation["decision"] or evaluation["context"]["reason"]["code"]
        for evaluation in response.json()["evaluations"]
    ]
    assert decisions == [True, "approval_required", "outside_mandate", "params_invalid"]
    assert response.headers["X-Request-ID"] == "r-9"

    deny_on_first_deny = defaults | {
        "evaluations": evaluations,
        "options": {"evaluations_semantic": "deny_on_first_deny"},
    }
    response = request_evaluation(shop, deny_on_first_deny, "evaluations")
    assert len(response.json()["evaluations"]) == 2

    response = request_evaluation(shop, defaults)
    assert response.status_code == 400

    response = request_evaluation(
        shop, defaults | evaluations[0], token=shop.stack.home.sign_in("c-104", ["customers"])
    )
    assert response.status_code == 403

    wait_until(lambda: len(list_logged_events(shop.stack, shop.tenant, "access.evaluated")) == 6)
    assert shop.backend.effect_count == 0
    assert shop.create_person("supervisor-1").list_approvals() == []
    assert shop.admin.search_actions().actions == []


def test_a_subject_is_a_person_only_if_its_type_says_so(create_tenant):
    tenant = create_tenant(
        combine_edits(build_todo_edit(["CiRmZDM2"]), add_machine("gateway", "decide"))
    )
    person_types = [{"type": name} for name in ("user", "User", "identity", "person")] + [{}]
    other_types = [{"type": name} for name in ("group", "service", "agent", "", None, ["user"])]
    body = {
        "action": {"name": "can_read_todos"},
        "resource": {"type": "todo", "id": "1"},
        "evaluations": [
            {"subject": fields | {"id": "CiRmZDM2"}} for fields in person_types + other_types
        ],
    }
    decisions = [
        evaluation["decision"] or evaluation["context"]["reason"]["code"]
        for evaluation in request_evaluation(tenant, body, "evaluations").json()["evaluations"]
    ]
    assert decisions == [True] * len(person_types) + ["malformed"] * len(other_types)


def test_the_metadata_names_the_tenants_endpoints(stack):
    tenant_path = "/v1/tenants/acme"
    response = send_http_request(
        stack, "policy", "GET", f"/.well-known/authzen-configuration{tenant_path}"
    )
    decision_point = stack.endpoints.get_url("policy") + tenant_path
    assert response.json() == {
        "policy_decision_point": decision_point,
        "access_evaluation_endpoint": f"{decision_point}/access/v1/evaluation",
        "access_evaluations_endpoint": f"{decision_point}/access/v1/evaluations",
    }
    assert response.headers["Cache-Control"] == "no-store"
