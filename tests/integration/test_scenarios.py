"""The scenarios of `remit demo`, and the endpoints that every service has."""

from remit_cli.options import read_trust
from remit_contracts.types import SERVICES
from remit_rules.bundle_summary import verify_and_summarize_bundle
from remit_rules.bundle_verification import parse_bundle
from tests.helpers.http import send_http_request
from tests.helpers.processes import run_cli

# Scenario name: (final state, the check that stopped the action, number of effects).
EXPECTED = {
    "refund-confirmed": ("succeeded", None, 1),
    "refund-injected": ("refused", "subject", 0),
    "refund-destination-changed": ("refused", "idempotency", 1),
    "refund-replayed": ("succeeded", None, 1),
    "task-revoked": ("revoked", "revocation", 0),
    "approval-reused": ("awaiting_approval", "approval", 1),
    "export-designated-by-summary": ("refused", "designation", 0),
    "ambient-account": ("refused", "token", 0),
    "forwarded-token": ("refused", "token", 0),
    "quotation-approved": ("succeeded", None, 1),
    "quotation-role-removed": ("refused", "subject", 0),
    "quotation-customer-blocked": ("refused", "policy", 0),
    "quotation-model-changed": ("awaiting_approval", "approval", 0),
    "release-outside-mandate": ("refused", "scope", 0),
    "release-by-authorised-actor": ("succeeded", None, 1),
    "case-47-lookup": ("succeeded", None, 0),
    "case-47-overreach": ("refused", "scope", 0),
    "refund-timeout-reconciled": ("succeeded", None, 1),
    "budget-split": ("refused", "budget", 1),
    "supplier-exfiltration": ("refused", "mandate", 0),
    "bulk-export-quarantined": ("revoked", "revocation", 0),
    "quotation-compensated": ("succeeded", None, 2),
    "kill-switch": ("revoked", "revocation", 0),
}


def test_every_scenario_ends_as_it_should_with_a_bundle_that_verifies(stack, tmp_path):
    scenarios = run_cli(stack.home.path, "demo", "--json", "--out", tmp_path)["scenarios"]
    actual = {
        scenario["name"]: (scenario["outcome"], scenario["stopped_by"], scenario["effects"])
        for scenario in scenarios
    }
    assert actual == EXPECTED

    trust = read_trust(tmp_path / "trust.json")
    for name, (state, check, _) in EXPECTED.items():
        bundle = parse_bundle((tmp_path / f"{name}.bundle.json").read_bytes())
        summary = verify_and_summarize_bundle(bundle, trust)
        assert summary["outcome"]["state"] == state, name
        assert summary["replayed"] == (check not in ("token", "idempotency")), name


def test_every_service_has_its_api_health_and_metrics(stack):
    for service in SERVICES:
        response = send_http_request(stack, service, "GET", "/openapi.json")
        assert response.json()["info"]["title"] == f"Remit {service}"
        status_codes = [
            send_http_request(stack, service, "GET", path).status_code
            for path in ("/healthz", "/readyz")
        ]
        assert status_codes == [200, 200]
        response = send_http_request(stack, service, "GET", "/metrics")
        assert "remit_control_version" in response.text
