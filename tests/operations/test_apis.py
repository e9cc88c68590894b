"""Schemathesis against each service's OpenAPI document, as a user with every power in a tenant."""

import subprocess
import sys
from pathlib import Path

import pytest

from remit_contracts.types import SERVICES
from tests.helpers.actions import submit_refund
from tests.helpers.config_edits import add_machine, combine_edits, set_config_value

POWERS = [
    "admin",
    "revoke",
    "lift",
    "compensate",
    "settle",
    "audit",
    "govern",
    "watch",
    "act",
    "decide",
]
SCHEMATHESIS_CONFIG = """
headers = {{ Authorization = "Bearer {token}" }}
request-timeout = 20
[parameters]
"path.tenant" = "{tenant}"
"path.action" = "{action}"
"query.wait" = 0
[[operations]]
include-path-regex = "/scim/"
headers = {{ Authorization = "Bearer provisioner" }}
"""


@pytest.mark.parametrize("service", SERVICES)
def test_no_request_gets_a_server_error_or_hangs(create_tenant, stack, tmp_path, service):
    add_customer = set_config_value("sign_in/people/c-104", "customer")
    shop = create_tenant(
        combine_edits(
            set_config_value("roles/owner/powers", POWERS),
            add_machine("provisioner", "provision"),
            add_customer,
        )
    )
    config = SCHEMATHESIS_CONFIG.format(
        token=stack.home.sign_in("admin"), tenant=shop.tenant, action=submit_refund(shop).action
    )
    (tmp_path / "schemathesis.toml").write_text(config)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{stack.endpoints.get_url(service)}/openapi.json",
    ]
    options = [
        "--checks=not_a_server_error",
        "--phases=coverage,fuzzing",
        "--max-examples=10",
        "--seed=1",
    ]
    process = subprocess.run(
        [*command, *options, "--suppress-health-check=all"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-6000:] + process.stderr
