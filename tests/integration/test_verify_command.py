"""`remit verify` as a separate process, on stored bundles and on files that are not bundles."""

import codecs

import pytest

from tests.helpers.constants import ROOT
from tests.helpers.processes import run_cli

FIXTURE_DIRECTORY = ROOT / "tests/fixtures/format-1"
TRUST_PATH = FIXTURE_DIRECTORY / "trust.json"
VALID_BUNDLE = (FIXTURE_DIRECTORY / "refund-confirmed.bundle.json").read_bytes()
# Functions, so that the oversized content exists only during its own test.
INVALID_CONTENT_BUILDERS = {
    "empty": lambda: b"",
    "truncated": lambda: VALID_BUNDLE[:5000],
    "binary": lambda: bytes(range(256)),
    "foreign": lambda: b'{"name": "package"}',
    "nested": lambda: b"[" * 99_999,
    "oversized": lambda: b" " * (65 * 2**20),
    "export": lambda: b'{"header": 1}\n',
}


@pytest.mark.parametrize("kind", INVALID_CONTENT_BUILDERS)
def test_an_invalid_file_gets_exit_status_1_and_one_line(tmp_path, kind):
    path = tmp_path / "bundle.json"
    path.write_bytes(INVALID_CONTENT_BUILDERS[kind]())
    output = run_cli(tmp_path, "verify", path, "--trust", TRUST_PATH, status=1)
    assert output.startswith("Not valid: ")
    assert output.count("\n") == 1


def test_verify_needs_no_server_and_accepts_a_file_saved_on_windows(tmp_path):
    path = tmp_path / "bundle.json"
    path.write_bytes(codecs.BOM_UTF8 + VALID_BUNDLE.replace(b"\n", b"\r\n"))
    summary = run_cli(tmp_path, "verify", path, "--trust", TRUST_PATH, "--json")
    assert summary["valid"]
    assert summary["replayed"]
    sections = {"event", "actors", "mandate", "evidence", "policy", "outcome", "governance"}
    assert sections <= summary.keys()
