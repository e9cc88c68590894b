"""What each service says about itself in OpenAPI and AsyncAPI."""

import json
from urllib.parse import unquote

import pytest

from remit_contracts import topics
from remit_contracts.types import SERVICES
from remit_runtime.control.record_repository import CHANGE_TOPICS
from tests.helpers.constants import ROOT
from tests.helpers.http import send_http_request

CONTRACT_CHANNELS = json.loads((ROOT / "contracts/asyncapi.json").read_text())["channels"]


def list_addresses(document, action):
    channels = [
        document["channels"][unquote(operation["channel"]["$ref"].rpartition("/")[2])]
        for operation in document["operations"].values()
        if operation["action"] == action
    ]
    return {channel["address"] for channel in channels}


@pytest.mark.parametrize("service_name", SERVICES)
def test_a_service_subscribes_to_the_topics_that_its_acls_allow(stack, service_name):
    document = send_http_request(stack, service_name, "GET", "/asyncapi.json").json()
    page = send_http_request(stack, service_name, "GET", "/asyncapi")

    # Every service follows the control topics without a group. Evidence also records them, and
    # the writer of each numbered one stores it.
    archived_topics = [topic for topic in CHANGE_TOPICS.values() if service_name in topic.writers]
    expected_topics = {
        topic.name
        for topic in topics.TOPICS
        if service_name in topic.readers
        and (service_name == "evidence" or not topic.control or topic in archived_topics)
    }
    contract_addresses = {channel["address"] for channel in CONTRACT_CHANNELS.values()}
    assert list_addresses(document, "receive") == expected_topics
    assert list_addresses(document, "send") <= contract_addresses
    assert f"Remit {service_name}" in page.text


@pytest.mark.parametrize("service_name", SERVICES)
def test_every_tenant_route_declares_its_security(stack, service_name):
    paths = send_http_request(stack, service_name, "GET", "/openapi.json").json()["paths"]

    unsecured_routes = [
        f"{method} {path}"
        for path, operations in paths.items()
        for method, operation in operations.items()
        if path.startswith("/v1/tenants") and not operation.get("security")
    ]

    # A worker's report is authenticated by the signature in its body.
    assert [route for route in unsecured_routes if not route.endswith("/report")] == []
