"""`remit test` and `remit save-test`."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from remit import RemitError
from remit.source_files import YamlFile
from remit_cli.rule_tests.json_data import convert_to_received_data
from remit_cli.rule_tests.task_inputs import recover_inputs
from remit_cli.yaml_output import dump_yaml
from remit_contracts.bundle import Bundle, Manifest
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.jws import verify_payload
from remit_contracts.mandates import Hop
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import generate_id, get_current_time
from remit_rules.delegation import create_root_mandate
from tests.helpers.constants import EXAMPLES, ROOT
from tests.helpers.rule_tests import OFFICE, invoke_command, replace_in_file

BUNDLES = ROOT / "tests" / "fixtures" / "format-1"
TEST_TEXT = """\
replies:
  GET /orders/o-1: {body: {sums: {total: 50.00}}}
  POST /orders/o-1/refunds: {body: {refund: {id: r-1}}}
tests:
  - name: a refund
    steps:
      - open: help
        subject: {id: ann, groups: staff}
      - call: orders.refund
        params: {order: o-1, amount: "10.00"}
        expect: succeeded
"""


@pytest.fixture
def office(tmp_path):
    """A copy of the office tenant, whose only test file is `tests/a.yaml`."""
    directory = shutil.copytree(OFFICE, tmp_path / "office", ignore=shutil.ignore_patterns("tests"))
    (directory / "tests").mkdir()
    (directory / "tests" / "a.yaml").write_text(TEST_TEXT)
    return directory


def run_failing_test(directory):
    """Return the status and the only problem of the only test."""
    (test,) = invoke_command("test", directory, "--json", status=1)["tests"]
    (problem,) = test["problems"]
    return test["status"], problem


def test_the_office_tests_pass_and_cover_every_policy():
    report = invoke_command("test", OFFICE, "--json", "--require-coverage")

    assert (report["passed"], report["failed"], report["errors"]) == (18, 0, 0)


def test_init_writes_tests_that_pass_and_cover_every_policy(tmp_path, monkeypatch):
    monkeypatch.setenv("REMIT_HOME", str(tmp_path / "home"))
    invoke_command("init", tmp_path)

    assert invoke_command("test", tmp_path, "--require-coverage") == "4 passed, 0 failed.\n"


def test_a_draft_has_tests_that_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("REMIT_HOME", str(tmp_path / "home"))
    parameter = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
    document = {
        "openapi": "3.1.0",
        "paths": {"/pets/{id}": {"delete": {"parameters": [parameter]}}},
    }
    (tmp_path / "api.json").write_text(json.dumps(document))
    invoke_command("init", tmp_path, "--from-openapi", tmp_path / "api.json", "--url", "http://a.b")

    assert invoke_command("test", tmp_path, "--require-coverage") == "2 passed, 0 failed.\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"10.00"', '"60.00"', "expected succeeded, got refused (policy_forbids): forbidden by"),
        ("succeeded", "{state: succeeded, code: already_done}", "(already_done), got succeeded"),
        ("succeeded", "{state: succeeded, reason: x}", 'with "x" in its reason'),
        ("succeeded", "{state: succeeded, object: r-2}", '`object` to be "r-2", got "r-1"'),
        ("succeeded", "{state: succeeded, object: null}", '`object` to be null, got "r-1"'),
        ("succeeded", "{state: succeeded, result: []}", "`result` to be [], got null"),
        ("succeeded", "{state: succeeded, sent: {amount: 10}}", 'got {"amount":"10.00"}'),
        ("succeeded", "{state: succeeded, policies: large}", "large to match, got: anything"),
        ("succeeded", "{state: succeeded, shadow: refuse}", "shadow verdict refuse, got allow"),
        ("succeeded", "{state: succeeded, facts: {total: 5}}", 'total to be 5, got "50.00"'),
        ("succeeded", "{state: succeeded, facts: {totl: null}}", "did you mean `total`?"),
    ],
)
def test_a_failure_shows_the_step_and_both_outcomes(office, old, new, message):
    replace_in_file(office / "tests" / "a.yaml", old, new)

    status, problem = run_failing_test(office)

    assert (status, problem["line"]) == ("failed", 9)
    assert message in problem["message"]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("GET /orders/o-1", "GET /orders/o-2", 9, "add `GET /orders/o-1` to `replies`"),
        ("POST /orders/o-1/refunds", "POST /credits", 9, 'with {"amount":"10.00"}'),
        ("GET /orders/o-1", "GET /order/o-1", 2, "did you mean `GET /orders/*`?"),
        ("GET /orders/o-1", "GET /orders/o-1?a=b", 2, "matches no request"),
        ("GET /orders/o-1", "mail GET /orders/o-1", 2, "matches no request"),
        ("GET /orders/o-1", "/orders/o-1", 2, "does not name a request"),
        ("{body: {sums: {total: 50.00}}}", "{sums: {total: 1}}", 2, "is not a setting here"),
        ("{body: {sums", "{error: true, body: {sums", 2, "does nothing in a reply to GET"),
        ("params:", "parms:", 10, "did you mean `params`?"),
        ("call:", "cal:", 9, "did you mean `call`?"),
        ("orders.refund", "orders.refnd", 9, "did you mean `orders.refund`?"),
        ("open: help", "open: hlp", 7, "did you mean `help`?"),
        ("succeeded", "suceeded", 11, "did you mean `succeeded`?"),
        ("succeeded", "{state: refused, code: policy_forbid}", 11, "mean `policy_forbids`?"),
        ("succeeded", "{state: succeeded, policies: larg}", 11, "did you mean `large`?"),
        ("succeeded", "", 11, "has no value"),
        ("        expect: succeeded\n", "", 9, "is missing"),
        ("succeeded", "succeeded\n        mandate: root", 9, "`root` is not among the mandates"),
        ("succeeded", "succeeded\n        facts: {totl: 1}", 9, "facts.totl"),
        ("succeeded", "succeeded\n        history: {counts: {a: {}}}", 12, "not among the queries"),
        ("id: ann", "id: ann, issuer: other", 7, "`other` is not among the issuers"),
        ("tests:", "now: 2027-01-05 10:00\ntests:", 4, "needs a date, a time and an offset"),
        ("tests:", "now: 20270105\ntests:", 4, "needs a date, a time and an offset"),
        ("tests:", "now: 9999-12-31T23:00:00Z\ntests:", 4, "between the years"),
        ("open: help", "open: Help", 7, "use only lowercase letters"),
        ("open: help", "open:\u00a0help", 8, "the one before it has a no-break space"),
        ("name: a refund", 'name: "a\\tb"', 5, "control character"),
        ("open: help", "wait: 2 hours\n      - open: help", 7, "is not a duration"),
        ("replies:", "```yaml\nreplies:", 1, "remove the Markdown fence"),
        ("order: o-1", 'order: "\\ud800"', None, "lone surrogate"),
        (TEST_TEXT, "", 1, "is missing"),
    ],
)
def test_a_mistake_in_a_test_file_is_an_error(office, old, new, line, message):
    replace_in_file(office / "tests" / "a.yaml", old, new)

    status, problem = run_failing_test(office)

    assert (status, problem["line"]) == ("error", line)
    assert message in problem["message"]


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("amount:", "amont:", "params_invalid"),
        ("sums:", "sum:", "facts_missing"),
        ("groups: staff", "groups: staf", "outside_subject_role"),
    ],
)
def test_a_typo_does_not_satisfy_an_expected_refusal(office, old, new, code):
    replace_in_file(office / "tests" / "a.yaml", "succeeded", "refused")
    replace_in_file(office / "tests" / "a.yaml", old, new)

    assert code in run_failing_test(office)[1]["message"]


def test_a_refused_vote_does_not_satisfy_an_expected_wait(office):
    steps = "awaiting_approval\n      - {approve: lead-9, expect: awaiting_approval}"
    replace_in_file(office / "tests" / "a.yaml", "succeeded", steps)
    replace_in_file(office / "tests" / "a.yaml", "50.00", "500")
    replace_in_file(office / "tests" / "a.yaml", "10.00", "150.00")

    assert "expect `code: forbidden`" in run_failing_test(office)[1]["message"]


def test_a_json_file_has_line_numbers_too(office):
    document = YAML(typ="safe").load(TEST_TEXT.replace("succeeded", "rejected"))
    text = json.dumps(document, indent="\t")
    (office / "tests" / "a.yaml").unlink()
    (office / "tests" / "a.json").write_text(text, "utf-8-sig")

    status, problem = run_failing_test(office)

    assert status == "failed"
    assert '"call"' in text.splitlines()[problem["line"]]


@pytest.mark.parametrize(
    "text", ['{"tests": [], "tests": []}', '{"tests": NaN}', "[" * 100_000, "{", '"\\ud800"', "[1]"]
)
def test_an_invalid_json_file_is_an_error(office, text):
    (office / "tests" / "a.yaml").unlink()
    (office / "tests" / "a.json").write_text(text)

    assert run_failing_test(office)[0] == "error"


def test_having_no_tests_fails(office):
    with pytest.raises(RemitError, match="no test whose name contains `other`"):
        invoke_command("test", office, "-k", "other")
    shutil.rmtree(office / "tests")
    with pytest.raises(RemitError, match="there is no test in"):
        invoke_command("test", office)


def test_a_policy_that_only_matched_has_not_decided(office):
    replace_in_file(office / "tests" / "a.yaml", "10.00", "150.00")
    replace_in_file(office / "tests" / "a.yaml", "succeeded", "refused")

    report = invoke_command("test", office, "--json")

    assert report["undecided_policies"] == ["anything", "large", "two-payments", "no-mail"]
    output = invoke_command("test", office, "--require-coverage", status=1)
    assert "policies.cedar:8: the policy large never decided anything" in output


def test_the_junit_report_keeps_text_as_text(office):
    text = TEST_TEXT.replace("a refund", '"<b>&\\uffff"').replace(
        "succeeded", '{state: succeeded, reason: "\\e[2J]]>"}'
    )
    (office / "tests" / "b.yaml").write_text(text)
    (office / "tests" / "c.yaml").write_text("tests: [")

    output = invoke_command("test", office, "--junit", office / "out" / "junit.xml", status=1)

    assert "\x1b" not in output
    root = ElementTree.parse(office / "out" / "junit.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    (failed_case,) = root.findall(".//testcase[failure]")
    assert failed_case.get("name") == "<b>&\\uffff"
    assert "\\x1b[2J]]>" in failed_case.find("failure").text


def test_workers_mcp_tools_grants_and_scim_are_simulated(tmp_path):
    (tmp_path / "policies.cedar").write_text("permit (principal, action, resource);")
    (tmp_path / "tenant.yaml").write_text(f"""
        version: 1
        tenant: acme
        sign_in: {{issuer: local, people: {{admin: owner}}, groups: {{Staff: user}}}}
        machines: {{scim: {{secret_sha256: "{"0" * 64}", powers: provision}}}}
        roles: {{owner: {{powers: admin}}, user: {{tools: {{ship: {{}}, find: {{}}}}}}}}
        agents: {{bot: {{owner: it, roles: user, models: [m-1]}}}}
        grants: {{nightly: {{agent: bot, roles: user, expires_at: "2027-01-01T00:00:00Z"}}}}
        systems: {{warehouse: {{}}, notes: {{url: "https://a.example/mcp", mcp: {{find: x}}}}}}
        tools:
          ship: {{kind: write, system: warehouse, params: {{parcel: string}}}}
          find:
            kind: read
            system: notes
            params: {{id: integer}}
            call: {{mcp: find, result: structuredContent.text}}
        tasks:
          work: {{purpose: work, roles: user, agents: bot, tools: {{ship: {{}}, find: {{}}}}}}
        policies: policies.cedar
    """)
    (tmp_path / "a.yaml").write_text("""
        now: 2026-12-31T23:30:00Z
        replies:
          WORKER ship: [{when: {parcel: lost}, error: true}, {object: s-1}]
          MCP find: [{when: {id: 1}, body: {text: hello}}, {error: true, text: no such note}]
        tests:
          - name: all
            steps:
              - {open: work, subject: {id: ann, groups: staff}}
              - {call: find, params: {id: 1}, expect: {state: succeeded, result: hello}}
              - {call: find, params: {id: 2}, expect: failed}
              - call: find
                params: {id: 1}
                versions: {model: m-2}
                expect: {state: refused, code: version_unapproved}
              - {open: work, grant: nightly}
              - {call: ship, params: {parcel: p}, expect: {state: succeeded, object: s-1}}
              - {call: ship, params: {parcel: lost}, expect: {state: failed, code: system_refused}}
              - wait: 1h
              - {call: ship, params: {parcel: p}, expect: refused}
    """)

    assert invoke_command("test", tmp_path, "--tests", tmp_path / "a.yaml", "--json")["passed"] == 1


def save_bundle(tmp_path, name, example):
    """Save a stored bundle as a test in a copy of its example tenant."""
    bundle_file = BUNDLES / f"{name}.bundle.json"
    _, payload = verify_payload(
        Bundle.model_validate_json(bundle_file.read_text()).manifest, Manifest.TYP
    )
    directory = shutil.copytree(EXAMPLES / example, tmp_path / example)
    tenant_name = json.loads(payload)["tenant"]
    replace_in_file(directory / "tenant.yaml", f"tenant: {example}", f"tenant: {tenant_name}")
    return invoke_command("save-test", bundle_file, directory, "--trust", BUNDLES / "trust.json")


@pytest.mark.parametrize(
    ("name", "example", "final_state"),
    [
        ("refund-confirmed", "shop", "succeeded"),
        ("refund-injected", "shop", "refused"),
        ("quotation-compensated", "sales", "succeeded"),
    ],
)
def test_a_bundle_file_is_saved_as_a_test_that_passes(tmp_path, name, example, final_state):
    assert "does not pass" not in save_bundle(tmp_path, name, example)

    (test,) = invoke_command("test", tmp_path / example, "--json")["tests"]
    assert test["steps"][-1]["state"] == final_state


def test_a_saved_test_notices_a_changed_policy(tmp_path):
    save_bundle(tmp_path, "refund-confirmed", "shop")
    replace_in_file(tmp_path / "shop" / "policies.cedar", "100.00", "200.00")

    _, problem = run_failing_test(tmp_path / "shop")

    assert problem["message"] == "expected awaiting_approval, got succeeded"


def test_saving_says_what_the_test_leaves_out(tmp_path):
    assert "went on to `refused` (budget_exceeded)" in save_bundle(tmp_path, "budget-split", "shop")


def test_an_intent_that_was_refused_at_intake_cannot_be_saved(tmp_path):
    with pytest.raises(RemitError, match="reached no decision"):
        save_bundle(tmp_path, "forwarded-token", "shop")


def test_a_tasks_inputs_are_recovered_from_its_mandate():
    inputs = {"home": "ann", "ids": ["a", "b"], "extra": "m", "most": 3, "budget": "5.00"}
    constraints = {
        "path": {"prefix": "/files/$home/"},
        "id": {"one_of": "$ids"},
        "tag": {"one_of": ["z", "$extra", "a"]},
        "count": {"max": "$most"},
    }
    template = {
        "purpose": "p",
        "roles": "r",
        "agents": "a",
        "inputs": dict.fromkeys(inputs, "string")
        | {"ids": {"type": "list", "items": "string"}, "most": "integer", "budget": "money"},
        "tools": {"t": {"params": constraints}},
        "budgets": {"EUR": "$budget"},
    }
    params = dict.fromkeys(constraints, "string") | {"count": "integer"}
    config = TenantConfig.model_validate(
        {
            "version": 1,
            "tenant": "acme",
            "sign_in": {"issuer": "local"},
            "roles": {},
            "tools": {"t": {"kind": "write", "system": "s", "params": params}},
            "tasks": {"k": template},
        }
    )
    now = get_current_time()
    subject = AuthenticatedSubject(issuer="local", id="ann", at=now)
    hop = Hop(mandate=generate_id(), agent="a", revocations=0)
    root = create_root_mandate(config, "k", inputs, subject, generate_id(), hop, now)

    assert recover_inputs(config.tasks["k"], root) == inputs


def test_written_yaml_reads_back_the_same(tmp_path):
    texts = [
        "007",
        "1.10",
        "null",
        "true",
        "",
        " a",
        "\u00a0a",
        "\u201ca",
        "!env A",
        "1,000",
        "a\nb",
    ]
    document = {"values": [*texts, None, 1.5, 1e-07, 2**63, True], "<<": {}}
    (tmp_path / "a.yaml").write_text(dump_yaml(document))

    file = YamlFile(tmp_path / "a.yaml", 10_000, holds_data=True)

    assert file.errors == []
    assert convert_to_received_data(file.document) == document
