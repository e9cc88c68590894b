"""`remit validate`: all errors in one pass, Cedar's remedies, variables and lists of tools."""

import shutil

import pytest

from remit import SigningKey, TenantFiles, TenantInvalid
from remit_cli.tenant_validation import load_tenant_config, load_tenant_files
from remit_rules.policy_syntax_errors import parse_valid_policies
from tests.helpers.constants import EXAMPLES
from tests.helpers.rule_tests import OFFICE, invoke_command, replace_in_file

REFUND_SCOPE = 'forbid (principal, action == Action::"shop.refund", resource)'


@pytest.fixture
def shop(tmp_path):
    return shutil.copytree(EXAMPLES / "shop", tmp_path / "shop")


@pytest.fixture
def office(tmp_path):
    return shutil.copytree(OFFICE, tmp_path / "office")


def list_errors(directory):
    """Return the line and the message of each error."""
    report = invoke_command("validate", directory, "--json", status=1)
    assert report["valid"] is False
    return [(error["line"], error["message"]) for error in report["errors"]]


def test_valid_files_have_no_errors(shop):
    assert invoke_command("validate", shop) == "shop is valid.\n"


def test_errors_of_every_level_are_listed_together(shop):
    edits = [
        ("tenant.yaml", "supervisor-2: supervisor", "supervisor-2: supervisr"),
        ("tenant.yaml", "shop.reviews: {}", "shop.reviws: {}"),
        ("tenant.yaml", "warehouse.ship: {}", "warehouse.shp: {}"),
        ("tenant.yaml", "{max: 500}", "{max: 1,000}"),
        ("tenant.yaml", "timeout: 2s", "timeout: \u201c2s\u201d"),
        ("tenant.yaml", "classification: public", "clasification: public"),
        ("tenant.yaml", "business_key: order", "business_key: ordr"),
        ("tenant.yaml", "purpose: shipping", "purpose:"),
        ("policies.cedar", "resource);", "resource)"),
        ("policies.cedar", "facts.total", "facts.totl"),
        ("policies.cedar", '@approval("supervisor")', '@approval("superviser")'),
    ]
    lines = [replace_in_file(shop / file, old, new) for file, old, new in edits]

    # An error in a policy is reported at the policy's first line.
    assert [line for line, _ in list_errors(shop)] == [*lines[:-3], 1, 4, 8]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("business_key: order", "busines_key: order"),
        ("    classification: personal", "    classification: [1]"),
        ("powers: [admin,", "powers: [admn,"),
        ("    approves:", "    aproves:"),
        ("issuer: local", "issuer: locl"),
        ("timeout: 2s", "timeout: 2 seconds"),
        ("{owner: data-team,", "{ownr: data-team, owner: a,"),
        ("purpose: recall", "purpose: recall\n    expires_in: soon"),
        ("{needs: {supervisor: 1}}", "{needs: {supervisor: 0}}"),
        ("\napprovals:", "\naprovals:"),
        ("\ntasks:", "\ntask:"),
        ("\ntools:", "\ntool:"),
        ("version: 1", "version: 2"),
        ("policies: policies.cedar", "policies: other.cedar"),
        ("policies: policies.cedar", "policies:"),
    ],
)
def test_one_mistake_causes_one_error(shop, old, new):
    replace_in_file(shop / "tenant.yaml", old, new)

    assert len(list_errors(shop)) == 1


@pytest.mark.parametrize(
    ("condition", "remedy"),
    [
        ("context.params.amount < context.facts.total", "`a.lessThan(b)` for `a < b`"),
        ("context.params.amount >= 100", "`a.greaterThanOrEqual(b)` for `a >= b`"),
        ("context.params.amount > 99.50", 'decimal("12.50")'),
        ("context.params.amount == 100", 'decimal("100.00")'),
        ("context.params.amount.lessThan(100)", 'decimal("100.00")'),
        ('context.params.amount.lessThan(decimal("100"))', "has a point"),
        ('context.params.amount + context.facts.total == decimal("1.0")', "derived fact"),
        ('context.params.destination == "a"', "`context.params has destination && …`"),
        ('context.params.ordr == "a"', "did you mean `order`?"),
        ('context.params.product == "a"', "name only the tools that have it"),
        ('action == Action::"shop.refnd"', "did you mean `shop.refund`?"),
        ('context.params.order = "a"', "compare with `==`"),
        ("context.params.order == 'a'", "straight double quotes"),
        ('context.params.order == "a', 'no closing `"`'),
        ("context.params.order == null", "with `has`"),
        ('context.params.order in ["a"]', "`SET.contains(value)`"),
        ('context.params.order.startsWith("a")', 'like "prefix*"'),
        ('params.order == "a"', "read values from `context`"),
        ("true and false", "write `&&`"),
        ("true;", "only at the end"),
        ("(true", "not balanced"),
        ('context.now > "2027-01-01"', 'datetime("2027-01-05")'),
        ("context.chain.size() > 1", "derived fact"),
        ('principal == "research"', 'Agent::"name"'),
    ],
)
def test_a_cedar_mistake_gets_a_remedy_and_hides_no_other(shop, condition, remedy):
    policies = [f"{REFUND_SCOPE} when {{ {condition} }};", f'{REFUND_SCOPE} when {{ "a" }};']
    (shop / "policies.cedar").write_text("\n".join(policies))

    (first_line, message), (second_line, _) = list_errors(shop)

    assert (first_line, second_line) == (1, 2)
    assert remedy in message


def test_an_invalid_shared_fact_causes_no_error_where_it_is_read(shop):
    shared_facts = "shared_facts: {is_small: {type: bool, expr: params.amount < facts.total}}"
    line = replace_in_file(shop / "tenant.yaml", "approvals:", f"{shared_facts}\napprovals:")
    replace_in_file(shop / "tenant.yaml", "prior_state: status", "shared_facts: is_small")
    (shop / "policies.cedar").write_text(f"{REFUND_SCOPE} when {{ context.facts.is_small }};")

    assert [error_line for error_line, _ in list_errors(shop)] == [line]


def test_each_mistake_in_one_policy_is_listed(shop):
    condition = 'context.params.ordr == "a" || context.facts.totl == "b"'
    (shop / "policies.cedar").write_text(f"{REFUND_SCOPE} when {{ {condition} }};")

    assert len(list_errors(shop)) == 2


@pytest.mark.parametrize("text", [";" * 100_000, "@a permit " * 100_000])
def test_the_number_of_syntax_errors_is_bounded(text):
    _, errors = parse_valid_policies({"a.cedar": text})

    assert 0 < len(errors) <= 201


def test_variables_give_urls_and_keys(office, monkeypatch):
    keys = [SigningKey().id, SigningKey().id]
    replace_in_file(office / "tenant.yaml", "worker: {", "worker: {keys: !env WORKER_KEYS, ")
    monkeypatch.setenv("OFFICE_URL", "https://office.example.com/v1\n")
    monkeypatch.setenv("MAIL_URL", "https://mail.example.com")
    monkeypatch.setenv("WORKER_KEYS", ", ".join(keys))

    document = TenantFiles(office).document

    assert document["systems"]["office"]["url"] == "https://office.example.com/v1"
    assert document["agents"]["worker"]["keys"] == keys


def test_only_validating_and_testing_accept_unset_variables(office, monkeypatch):
    replace_in_file(office / "tenant.yaml", "worker: {", "worker: {keys: !env A_KEY, ")
    replace_in_file(office / "tenant.yaml", "planner: {", "planner: {keys: !env B_KEY, ")
    monkeypatch.setenv("MAIL_URL", "")

    report = invoke_command("validate", office, "--json")

    assert report["unset_variables"] == ["A_KEY", "B_KEY", "MAIL_URL", "OFFICE_URL"]
    assert invoke_command("test", office, "--json")["failed"] == 0
    with pytest.raises(TenantInvalid, match=r"systems\.mail\.url: .* MAIL_URL is not set"):
        TenantFiles(office)


def test_applying_lists_an_unset_variable_with_the_other_errors(office):
    replace_in_file(office / "tenant.yaml", "business_key: order", "business_key: ordr")

    with pytest.raises(TenantInvalid, match=r"(?s)OFFICE_URL is not set.*did you mean `order`"):
        load_tenant_files(office)


@pytest.mark.parametrize(
    ("old", "new", "value", "message"),
    [
        ("{owner: it,", "{owner: !env VALUE,", "hunter2", "only a URL or a public key"),
        ("/messages}", "/messages, body: {url: !env VALUE}}", "https://hunter2.b", "only a URL"),
        ("MAIL_URL", "VALUE", "https://a:hunter2@b.c", "does not hold a URL"),
        ("MAIL_URL", "VALUE", "https://b.c/?key=hunter2", "does not hold a URL"),
        ("{owner: it,", "{owner: it, keys: !env VALUE,", "hunter2", "does not hold a public key"),
        ("{owner: it,", "{owner: it, keys: !env A_PRIVATE_KEY,", "", "named like a secret"),
        ("MAIL_URL", "$VALUE", "", "only the variable's name"),
    ],
)
def test_a_variable_cannot_carry_a_secret(office, monkeypatch, old, new, value, message):
    monkeypatch.setenv("VALUE", value)
    line = replace_in_file(office / "tenant.yaml", old, new)

    ((error_line, error_message),) = list_errors(office)

    assert error_line == line
    assert message in error_message
    assert "hunter2" not in error_message


def test_a_list_is_the_same_as_its_tools_written_out(shop):
    actions = 'Action::"shop.orders", Action::"shop.reviews", Action::"shop.export"'
    replace_in_file(shop / "policies.cedar", "action, resource", f"action in [{actions}], resource")
    expected = load_tenant_config(shop)
    lists = "tool_lists: {reads: [shop.orders, shop.reviews], research: [reads, shop.export]}\n"
    replace_in_file(shop / "tenant.yaml", "\nroles:", f"\n{lists}roles:")
    replace_in_file(
        shop / "tenant.yaml",
        "{shop.orders: {}, shop.reviews: {}, shop.export: {}}",
        "{research: {}}",
    )
    replace_in_file(
        shop / "policies.cedar", 'Action::"shop.orders", Action::"shop.reviews"', 'Action::"reads"'
    )

    assert load_tenant_config(shop) == expected


def test_a_tools_own_permission_replaces_that_of_its_list():
    (permission,) = load_tenant_config(OFFICE).roles["clerk"].tools["orders.list"]

    assert permission.fields == ["id"]


def test_expanding_a_list_changes_no_line_comment_or_string(office):
    untouched = '// Action::"reads"\n@description("in Action::\\"reads\\"")\n'
    scope = 'permit (principal, action in Action\n::"reads", resource);\n'
    (office / "policies.cedar").write_text(untouched + scope)

    text = load_tenant_config(office).policies["policies.cedar"]

    assert text.startswith(untouched)
    assert text.count("\n") == 4
    assert 'in [Action::"orders.list", Action::"payroll.read"]' in text


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("tenant.yaml", "  reads:", "  none: []\n  reads:", "would match nothing"),
        ("tenant.yaml", "orders.credit]", "orders.credt]", "did you mean `orders.credit`?"),
        ("tenant.yaml", "  reads:", "  mail.send: orders.list\n  reads:", "that none has"),
        ("tenant.yaml", "  reads:", "  loop: [loop]\n  reads:", "earlier lists"),
        ("tenant.yaml", "{everything: {}}", "{everything: {}, reads: {fields: [a]}}", "differs"),
        ("tenant.yaml", "{payments: {params: {amount", "{mail: {params: {amount", "not one of"),
        ("policies.cedar", 'in Action::"everything"', '== Action::"everything"', "`action in"),
        ("policies.cedar", '"everything"', '"everythin"', "unrecognized action"),
    ],
)
def test_a_list_cannot_silently_match_nothing(office, file, old, new, message):
    line = replace_in_file(office / file, old, new)

    error_line, error_message = list_errors(office)[0]

    assert line - (file == "policies.cedar") <= error_line <= line
    assert message in error_message


def test_an_error_in_a_lists_permission_has_its_line(office):
    line = replace_in_file(office / "tenant.yaml", "everything: {}\n", "everything: {rws: {}}\n")

    assert {error_line for error_line, _ in list_errors(office)} == {line}
