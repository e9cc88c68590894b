"""Changes to SCIM groups: what they publish, and when they are reported."""

import pytest

from remit import Refused
from tests.helpers.actions import expect_refusal
from tests.helpers.config_edits import add_machine
from tests.helpers.database import execute_sql
from tests.helpers.http import send_http_request
from tests.helpers.identity import open_refund_task

# More than two of the batches in which people are published.
USER_COUNT = 230


class Directory:
    """A tenant with `USER_COUNT` SCIM users, whose subjects are their ids."""

    def __init__(self, tenant):
        self.tenant = tenant
        self.user_ids = [f"{tenant.tenant}-{number:03}" for number in range(USER_COUNT)]
        execute_sql(
            tenant.stack,
            """INSERT INTO remit_authority.scim (id, realm, kind, name, external_id)
               SELECT id, %s, 'Users', id, id FROM unnest(%s::text[]) id""",
            f"{tenant.tenant} local",
            self.user_ids,
        )

    def send_request(self, method, path, body=None, **query):
        url = f"/v1/tenants/{self.tenant.tenant}/scim/v2/{path}"
        return send_http_request(
            self.tenant.stack, "authority", method, url, "directory", json=body, params=query
        )

    def create_group(self, name, user_ids):
        body = {"displayName": name, "members": build_members(user_ids)}
        return f"Groups/{self.send_request('POST', 'Groups', body).json()['id']}"

    def patch_group(self, path, *operations):
        response = self.send_request("PATCH", path, {"Operations": list(operations)})
        assert response.status_code == 204, response.text

    def get_roles(self, user_id):
        try:
            return self.tenant.create_person(user_id).get_caller().roles
        except Refused as refusal:
            assert "no role in this tenant" in str(refusal)
            return []

    def get_version(self):
        ((version,),) = execute_sql(
            self.tenant.stack, "SELECT version FROM remit_authority.last_version"
        )
        return version


def build_members(user_ids):
    return [{"value": user_id} for user_id in user_ids]


def build_operation(name, user_ids):
    return {"op": name, "path": "members", "value": build_members(user_ids)}


@pytest.fixture
def directory(create_tenant):
    return Directory(create_tenant(add_machine("directory", "provision")))


def test_a_change_to_a_large_group_is_in_force_for_every_member_when_reported(directory):
    first_id, *_, last_id = directory.user_ids
    group = directory.create_group("customers", directory.user_ids)
    assert directory.get_roles(last_id) == ["customer"]

    directory.patch_group(group, {"op": "replace", "path": "displayName", "value": "former"})
    assert directory.get_roles(first_id) == directory.get_roles(last_id) == []

    directory.patch_group(group, {"op": "replace", "path": "displayName", "value": "customers"})
    assert directory.send_request("DELETE", group).status_code == 204
    with expect_refusal("outside_subject_role"):
        open_refund_task(directory.tenant.create_person(last_id, "customers"))


def test_a_patch_publishes_only_the_people_whom_it_changes(directory):
    first_id, second_id, third_id, *other_ids = directory.user_ids
    group = directory.create_group("customers", [first_id, *other_ids])
    initial_version = directory.get_version()
    directory.patch_group(
        group,
        build_operation("add", [second_id, other_ids[0], "unknown"]),
        build_operation("remove", [first_id, second_id]),
        build_operation("add", [second_id]),
    )
    directory.patch_group(group, build_operation("replace", [second_id, third_id, *other_ids]))
    assert directory.get_version() == initial_version + 3
    assert directory.get_roles(first_id) == []
    assert directory.get_roles(second_id) == directory.get_roles(third_id) == ["customer"]

    (listed_group,) = directory.send_request("GET", "Groups").json()["Resources"]
    assert listed_group["members"] == build_members(directory.user_ids[1:])
    assert (
        "members" not in directory.send_request("GET", group, excludedAttributes="members").json()
    )


def test_a_retry_finishes_a_deletion_that_was_interrupted(directory):
    user_id = directory.user_ids[0]
    group = directory.create_group("customers", [user_id])
    group_id = group.removeprefix("Groups/")
    # This is what a crash leaves between the deletion and the publication of its last batch.
    execute_sql(
        directory.tenant.stack,
        """WITH deleted AS (DELETE FROM remit_authority.scim WHERE id = %s RETURNING id)
           INSERT INTO remit_authority.scim_pending
           SELECT id, %s, %s, 'local', 'externalId', 'directory' FROM deleted""",
        group_id,
        user_id,
        directory.tenant.tenant,
    )
    assert directory.send_request("DELETE", group).status_code == 404
    assert directory.get_roles(user_id) == []
