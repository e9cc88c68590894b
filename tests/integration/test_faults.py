"""Short fault campaigns, and proof that the checker detects each missing protection."""

import ast
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.faults.campaign import CampaignOptions, run_campaign
from tests.helpers.constants import ROOT


@pytest.mark.timeout(600)
def test_a_short_campaign_breaks_no_promise():
    fault_kinds = ("kill", "kill", "pause", "rebalance", "rewind", "postgres", "kafka")
    options = CampaignOptions(fault_interval_s=2, fault_kinds=fault_kinds)
    result = run_campaign(seed=1, duration_s=20, options=options)
    assert result["violations"] == []
    assert result["actions"] > 200
    assert {"kill", "postgres", "kafka"} <= result["faults"].keys()


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("protection", "overrides", "expected_violations"),
    [
        ("barrier", {}, ["stale view"]),
        ("fence", {"max_revocation_delay_s": 12}, ["attempt after the fence"]),
        ("deadline", {"has_slow_etags": True}, ["attempt after its deadline"]),
        (
            "deduplication",
            {"fault_kinds": ("rewind",)},
            ["duplicate effect", "steps missing or repeated"],
        ),
    ],
)
def test_the_checker_detects_a_disabled_protection(
    request, protection, overrides, expected_violations
):
    if protection != "barrier" and not request.config.getoption("--all-protections"):
        pytest.skip("each needs a campaign of its own; `make test-checker` runs them all")
    variables = {"PYTHONPATH": str(ROOT / "tests/faults/patches"), "WITHOUT": protection}
    fault_free_options = CampaignOptions(
        replicas=1,
        fault_interval_s=2,
        fault_kinds=(),
        revocation_rate=1,
        max_revocation_delay_s=3,
        backend_fault_rate=0,
        has_slow_etags=False,
    )
    options = replace(fault_free_options, **overrides)

    def detects_violations(seed):
        violations = run_campaign(seed, 8, options, variables=variables)["violations"]
        return all(
            any(violation.startswith(kind) for violation in violations)
            for kind in expected_violations
        )

    # A violation needs a race, which one short run can miss.
    is_detected = any(map(detects_violations, (2, 3, 4)))
    assert is_detected


def test_every_patch_still_has_its_target():
    script = "from sitecustomize import PATCHES\nfor patch in PATCHES.values(): patch()"
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/faults/patches")}

    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)

    assert process.returncode == 0, process.stderr.decode()


def test_the_checker_shares_no_code_with_what_it_checks():
    imports = [
        node
        for node in ast.walk(ast.parse((ROOT / "tests/faults/checker.py").read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    modules = {getattr(node, "module", None) or node.names[0].name for node in imports}
    assert modules <= sys.stdlib_module_names
