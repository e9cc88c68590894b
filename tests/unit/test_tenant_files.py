"""Reading and validating a tenant's files, and planning a change to them."""

import re
import shutil

import pytest

from remit import TenantFiles, TenantInvalid
from remit_rules.config_diff import diff_configs
from remit_rules.config_validation import InvalidConfigError, parse_tenant_config
from tests.helpers.config_edits import add_policy, combine_edits, set_config_value
from tests.helpers.constants import EXAMPLES
from tests.helpers.rule_tests import replace_in_file

SHOP = EXAMPLES / "shop"


def load_config(tenant_directory):
    """Parse the tenant's files, and raise an error that names the file and line if invalid."""
    files = TenantFiles(tenant_directory)
    try:
        return parse_tenant_config(files.document)
    except InvalidConfigError as invalid:
        raise files.build_invalid_error(invalid.errors) from None


@pytest.fixture
def tenant_directory(tmp_path):
    """A copy of the shop example's files."""
    return shutil.copytree(SHOP, tmp_path / "shop")


def test_files_saved_on_windows_read_the_same(tenant_directory):
    for path in tenant_directory.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_config(tenant_directory) == load_config(SHOP)


@pytest.mark.parametrize(
    "text",
    ["no", "NO", "on", "1.10", "007", "1e3", "0x1F", "1_000", "2027-01-05", "12:30", "Zoë Müller"],
)
def test_text_stays_as_it_was_typed(tenant_directory, text):
    replace_in_file(
        tenant_directory / "tenant.yaml", "owner: data-team", f"owner: {text}, models: [{text}]"
    )
    agent = load_config(tenant_directory).agents["research"]
    assert agent.owner == text
    assert agent.models == [text]


def test_yes_and_no_are_accepted_for_a_boolean(tenant_directory):
    replace_in_file(
        tenant_directory / "tenant.yaml",
        "version: 1",
        "version: 1\nsecond_person: yes\nsuspended: no",
    )
    assert load_config(tenant_directory).second_person is True
    assert load_config(tenant_directory).suspended is False


@pytest.mark.parametrize(
    ("file", "old", "new", "remedy"),
    [
        (
            "tenant.yaml",
            "    business_key: order",
            "    busines_key: order",
            "did you mean `business_key`?",
        ),
        (
            "tenant.yaml",
            "    business_key: order",
            "    business_key: ordr",
            "not among the parameters: amount, destination, order",
        ),
        ("tenant.yaml", "    business_key: order", "    kind: read", "appears twice"),
        ("tenant.yaml", "    business_key: order", "    business_key:", "has no value"),
        ("tenant.yaml", "    business_key: order", "\tbusiness_key: order", "spaces, not tabs"),
        (
            "tenant.yaml",
            "    business_key: order",
            "    business_key: \u201corder\u201d",
            "curly quotes",
        ),
        ("tenant.yaml", "{amount: {max: 500}}", "{amont: {max: 500}}", "is unknown; the names are"),
        (
            "tenant.yaml",
            "{amount: {max: 500}}",
            "{amount: {prefix: a}}",
            "does not apply to a value of type money",
        ),
        ("tenant.yaml", "{amount: {max: 500}}", "{amount: {max: 1,000}}", "the comma splits 1,000"),
        ("tenant.yaml", "{amount: {max: 500}}", "{amount: {max: 9,99}}", "the comma splits 9,99"),
        (
            "tenant.yaml",
            "{amount: {max: 500}}",
            "{amount: {one_of: [5, 2,000]}}",
            "the comma splits 2,000",
        ),
        (
            "tenant.yaml",
            "{amount: {max: 500}}",
            "{amount: {max: '2,500.00'}}",
            "thousands separator",
        ),
        (
            "tenant.yaml",
            "{amount: {max: 500}}",
            "{amount: {max: 500 USD}}",
            "currency sign or a word",
        ),
        ("tenant.yaml", '{EUR: "1000"}', "{EUR: \u00a3750}", "budgets.EUR: has a currency sign"),
        ("tenant.yaml", '{EUR: "1000"}', "{ERU: 1000}", "did you mean `EUR`?"),
        (
            "tenant.yaml",
            '{EUR: "1000"}',
            "{records: 1000}",
            "not among the units that these tools spend: EUR, actions",
        ),
        (
            "tenant.yaml",
            "status: string}",
            "status: {type: string, from: 'states[0].name'}}",
            "mean `states.0.name`?",
        ),
        (
            "tenant.yaml",
            "status: string}",
            "status: {type: string, from: $.state}}",
            "did you mean `state`?",
        ),
        (
            "tenant.yaml",
            "status: string}",
            "status: {type: string, from: states.*.name}}",
            "must be `list`",
        ),
        ("tenant.yaml", "      object: id", "      object: /data/id", "did you mean `data.id`?"),
        (
            "tenant.yaml",
            "      object: id",
            "      headers: {Authorization: Bearer abc123}",
            "literal credential",
        ),
        (
            "tenant.yaml",
            "      object: id",
            "      headers: {X-Shopify-Access-Token: abc123}",
            "literal credential",
        ),
        (
            "tenant.yaml",
            "      object: id",
            "      query: {api_key: abc123}",
            "api_key: {query: api_key",
        ),
        (
            "tenant.yaml",
            "  issuer: local",
            "  issuer: https://login.microsoftonline.com/t/v2.0",
            "subject_claim: oid",
        ),
        (
            "tenant.yaml",
            "  issuer: local",
            "  issuer: https://id.acme.example/oauth2/default",
            "subject_claim: uid",
        ),
        (
            "tenant.yaml",
            "{needs: {supervisor: 1}}",
            "{needs: {supervisor: 3}}",
            "needs 3 different people, but only 2",
        ),
        ("tenant.yaml", "roles: researcher}", "roles: supervisor}", "which only people may"),
        (
            "tenant.yaml",
            "    supervisor-1: supervisor",
            "    supervisor-1: supervizor",
            "not among the roles",
        ),
        (
            "tenant.yaml",
            "      path: /orders/$params.order",
            "      path: /orders/$params.id",
            "not among the values",
        ),
        (
            "policies.cedar",
            '@id("no-more',
            'forbid (principal, action, resource) when { context.params.nope == 1 };\n@id("no-more',
            "nope",
        ),
        (
            "policies.cedar",
            '@id("no-more',
            'forbid (principal, action, resource) when { context.depth == "1" };\n@id("no-more',
            "not compatible",
        ),
        (
            "policies.cedar",
            '@id("no-more',
            'forbid (principal == Agent::"opertions", action, resource);\n@id("no-more',
            "not among the agents",
        ),
        (
            "policies.cedar",
            '@id("no-more',
            'forbid (principal, action;\n@id("no-more',
            "not valid Cedar",
        ),
    ],
)
def test_an_error_names_the_file_the_line_and_the_remedy(tenant_directory, file, old, new, remedy):
    line = replace_in_file(tenant_directory / file, old, new)
    with pytest.raises(TenantInvalid) as exc_info:
        load_config(tenant_directory)
    message = str(exc_info.value)
    location = re.match(rf"{re.escape(str(tenant_directory / file))}:(\d+): ", message)
    assert location, message

    # An error in a `path` may be reported at the line above, where its section starts.
    tolerance = 1 if "path:" in old else 0
    assert line - tolerance <= int(location[1]) <= line, message
    assert remedy in message


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(tenant_directory, encoding):
    (tenant_directory / "tenant.yaml").write_text(
        (SHOP / "tenant.yaml").read_text() + "# Zoë\n", encoding
    )
    with pytest.raises(TenantInvalid, match="save it as UTF-8"):
        load_config(tenant_directory)


def test_an_alias_bomb_is_refused(tmp_path):
    levels = [
        f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 12)
    ]
    (tmp_path / "tenant.yaml").write_text("\n".join(["a0: &a0 [x]", *levels]))
    with pytest.raises(TenantInvalid, match="too large"):
        TenantFiles(tmp_path)


@pytest.mark.parametrize(
    ("edit", "widens"),
    [
        (
            set_config_value("roles/supervisor/approves/shop.refund/params/amount/max", 501),
            ["person supervisor-1", "person supervisor-2"],
        ),
        (set_config_value("roles/supervisor/approves/shop.refund/params/amount/max", 499), []),
        (set_config_value("roles/researcher/tools/shop.refund", {}), ["agent research"]),
        (set_config_value("sign_in/people/c-9", "customer"), ["person c-9"]),
        (set_config_value("agents/research/lifecycle", "retired"), []),
        (add_policy("forbid (principal, action, resource);"), []),
        (
            add_policy('permit (principal, action == Action::"warehouse.ship", resource);'),
            ["agent concierge", "agent operations", "agent payments", "group customers"],
        ),
    ],
)
def test_a_plan_says_whose_authority_widens(edit, widens):
    document = TenantFiles(SHOP).document
    edit(document)
    (difference,) = diff_configs(load_config(SHOP), parse_tenant_config(document))
    assert difference.widens == widens


@pytest.mark.parametrize("setting", ["roles", "agents"])
def test_a_template_that_nobody_could_open_is_refused(setting):
    messages = list_config_errors(set_config_value(f"tasks/shipping/{setting}", []))
    assert messages == ["is empty, so the task could never open"]


def list_config_errors(*edits):
    """Apply the edits to the shop example, and return the validation messages."""
    document = TenantFiles(SHOP).document
    combine_edits(*edits)(document)
    try:
        parse_tenant_config(document)
    except InvalidConfigError as invalid:
        return [issue.message for issue in invalid.errors]
    return []


def forbid_when(condition):
    """Return an edit that adds a policy that forbids whenever `condition` holds."""
    return add_policy(f"forbid (principal, action, resource) when {{ {condition} }};")


@pytest.mark.parametrize(
    ("condition", "nearest"),
    [
        ('"Send" == context.kind', "send"),
        ('["read", "wirte"].contains(context.kind)', "write"),
        ('context.classification != "persnal"', "personal"),
        ('context.purpose like "refnd*"', "refund"),
        ('context.subject.roles.containsAny(["customer", "supervisors"])', "supervisor"),
        ('context.chain.contains("concierg")', "concierge"),
        ('context["actor"].agent == "Payments"', "payments"),
        ("context.params has destinaton", "destination"),
        ("context.facts has totl", "total"),
        ("context has fact", "facts"),
    ],
)
def test_a_policy_that_names_something_undefined_is_refused_with_the_nearest_name(
    condition, nearest
):
    (message,) = list_config_errors(forbid_when(condition))
    assert message.endswith(f"did you mean `{nearest}`?")


@pytest.mark.parametrize(
    "condition",
    [
        'context.kind == "draft" || context.purpose like "re*" || context.purpose == "direct"',
        'context.actor.agent == "_person" && context.actor.model == "anything"',
        'context.params has destination && context.params.destination == "anything"',
    ],
)
def test_defined_words_and_free_text_are_accepted(condition):
    assert list_config_errors(forbid_when(condition)) == []


def test_a_header_that_only_resembles_a_credential_is_accepted():
    headers = {
        "X-CSRF-Token": "Fetch",
        "X-Partition-Key": "eu",
        "Authorization": "Bearer $params.order",
    }
    assert list_config_errors(set_config_value("tools/shop.refund/call/headers", headers)) == []


def test_a_placeholder_for_a_field_that_cannot_exist_is_refused():
    (message,) = list_config_errors(
        set_config_value("tools/shop.refund/call/body/total", "$facts.total.gross")
    )
    assert "`gross` is not among the fields" in message


@pytest.mark.parametrize(
    ("currency", "is_refused"),
    [
        ("string", True),
        ({"type": "string", "allow": {"one_of": ["USD", "KRW"]}}, True),
        ({"type": "string", "allow": {"one_of": ["USD", "GBP"]}}, False),
    ],
)
def test_a_fixed_multiplier_must_fit_every_currency(currency, is_refused):
    send_as_cents = set_config_value(
        "tools/shop.refund/call/body/amount", {"$number": "$params.amount", "times": 100}
    )
    messages = list_config_errors(
        send_as_cents, set_config_value("tools/shop.refund/params/currency_code", currency)
    )
    assert len(messages) == (1 if is_refused else 0)
    assert all("$minor_units" in message for message in messages)


@pytest.mark.parametrize(
    ("condition", "widens"),
    [
        ('context.subject.roles.contains("researcher")', ["person c-9"]),
        ("context.subject.roles.isEmpty()", ["person c-9"]),
        ('context.subject.roles == ["customer"]', ["person c-9"]),
        ('context.subject.roles.contains("owner") || context.subject.id == "c-9"', []),
    ],
)
def test_removing_a_role_widens_if_a_policy_reads_it(condition, widens):
    document = TenantFiles(SHOP).document
    forbid_when(condition)(document)
    set_config_value("sign_in/people/c-9", ["customer", "researcher"])(document)
    old_config = parse_tenant_config(document)
    set_config_value("sign_in/people/c-9", "customer")(document)
    (difference,) = diff_configs(old_config, parse_tenant_config(document))
    assert difference.widens == widens
