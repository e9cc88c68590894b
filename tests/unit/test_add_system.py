"""`remit add`: adding a drafted system to a tenant's files, and refreshing its tools."""

import json

import pytest

from remit import RemitError
from remit_cli.commands.drafts import add_system, initialize_tenant
from remit_cli.scaffold.system_addition import AdditionOptions, SystemAddition
from remit_cli.scaffold.tenant_writer import Draft
from remit_cli.tenant_validation import load_tenant_config
from tests.helpers.processes import run_cli

STRING = {"type": "string"}


@pytest.fixture
def tenant(tmp_path, monkeypatch):
    monkeypatch.setenv("REMIT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("REMIT_UPSTREAM_TOKEN", raising=False)
    initialize_tenant(tmp_path / "acme")
    return tmp_path / "acme"


def create_draft(params=None, description="Pays.", names=("pay",), pin="pin-1"):
    draft = Draft("https://bank.example/mcp")
    for name in names:
        fields = {"payee": STRING} if params is None else params
        draft.add_tool(name, description, fields, {"mcp": name}, is_idempotent=False)
        draft.pins[name] = pin
    return draft


def add_draft(tenant, draft, system="bank", **options):
    addition = SystemAddition(tenant, draft, AdditionOptions("source", system, **options))
    addition.write_files(None)
    return addition.report


def edit_tenant(tenant, old, new):
    text = (tenant / "tenant.yaml").read_text()
    assert old in text
    (tenant / "tenant.yaml").write_text(text.replace(old, new))


def write_api(directory, name, *operation_ids):
    paths = {f"/{name}": {"post": {"operationId": name}} for name in operation_ids}
    document = {"openapi": "3.1.0", "servers": [{"url": "https://api.example"}], "paths": paths}
    (directory / name).write_text(json.dumps(document))
    return str(directory / name)


def test_a_new_system_keeps_every_line_and_needs_approval(tenant):
    old_lines = (tenant / "tenant.yaml").read_text().splitlines()
    report = add_draft(tenant, create_draft(), task="refund")

    new_lines = (tenant / "tenant.yaml").read_text().splitlines()
    assert [line for line in old_lines if line not in new_lines] == ["policies: policies.cedar"]
    config = load_tenant_config(tenant)
    assert report.added == ["pay"]
    assert config.systems["bank"].mcp == {"pay": "pin-1"}
    assert "pay" in config.tasks["refund"].tools
    assert [name for name, role in config.roles.items() if "pay" in role.tools] == [
        "customer",
        "support",
    ]
    assert "pay" in config.roles["supervisor"].approves

    steps = [
        {"open": "refund", "subject": "c-104", "inputs": {"order": "o-1"}},
        {"call": "pay", "params": {"payee": "p-1"}, "expect": "awaiting_approval"},
        {"reject": "supervisor-1", "expect": "rejected"},
    ]
    tests = {"tests": [{"name": "a payment waits", "steps": steps}]}
    (tenant / "tests" / "example.yaml").write_text(json.dumps(tests))
    assert "1 passed, 0 failed" in run_cli(tenant.parent / "home", "test", tenant)


def test_without_a_task_nobody_gets_the_tools(tenant):
    edit_tenant(tenant, "  assist:", "  help:")
    report = add_draft(tenant, create_draft())
    assert "No task has the new tools" in report.notes[0]
    assert not any("pay" in role.tools for role in load_tenant_config(tenant).roles.values())


def test_a_refresh_takes_the_sources_changes_and_keeps_the_users_edits(tenant):
    add_draft(tenant, create_draft({"payee": STRING, "memo": STRING}))
    edit_tenant(tenant, "payee: string", "payee: {type: string, designated: true}  # Ours.")
    edit_tenant(tenant, "kind: write\n    system: bank", "kind: send\n    system: bank")
    edit_tenant(tenant, "description: Pays.", "description: Pays a supplier.")

    params = {"payee": STRING | {"description": "An IBAN."}, "amount": {"type": "integer"}}
    report = add_draft(tenant, create_draft(params, "Pays at once.", pin="pin-2"))

    config = load_tenant_config(tenant)
    assert config.tools["pay"].dump_without_defaults() == {
        "kind": "send",
        "system": "bank",
        "description": "Pays a supplier.",
        "params": {
            "payee": {"type": "string", "description": "An IBAN.", "designated": {}},
            "amount": {"type": "integer"},
        },
        "call": {"mcp": "pay"},
    }
    assert config.systems["bank"].mcp == {"pay": "pin-2"}
    assert "# Ours." in (tenant / "tenant.yaml").read_text()
    assert [change.setting for change in report.changed] == [
        "tools.pay.params.payee.description",
        "tools.pay.params.memo",
        "tools.pay.params.amount",
        "systems.bank.mcp.pay",
    ]
    assert [(change.setting, change.drafted) for change in report.kept] == [
        ("tools.pay.description", '"Pays at once."')
    ]


def test_a_renamed_parameter_does_not_lose_its_designation(tenant):
    add_draft(tenant, create_draft())
    edit_tenant(tenant, "payee: string", "payee: {type: string, designated: true}")
    text = (tenant / "tenant.yaml").read_text()
    for _ in range(2):
        report = add_draft(tenant, create_draft({"recipient": STRING}, pin="pin-2"))
        assert report.not_refreshed == ["pay"]
        assert (tenant / "tenant.yaml").read_text() == text


@pytest.mark.parametrize("description", ["yes", "a: b # c", "one\n\n  two\n", "$x '\" ", "1.0"])
def test_text_stays_text_and_a_second_run_changes_nothing(tenant, description):
    params = {"on": {"type": "number", "optional": True, "system_default": 1.5}}
    add_draft(tenant, create_draft(params, description))
    assert load_tenant_config(tenant).tools["pay"].description == description
    assert add_draft(tenant, create_draft(params, description)).files == []

    add_draft(tenant, create_draft({}, description * 2))
    tool = load_tenant_config(tenant).tools["pay"]
    assert (tool.description, tool.params) == (description * 2, {})


def test_removed_tools_stay_removed_and_dropped_tools_are_named(tenant):
    edit_tenant(tenant, "  assist:", "  help:")
    add_draft(tenant, create_draft({}, names=("pay", "wipe", "old")))
    text = (tenant / "tenant.yaml").read_text()
    edit_tenant(tenant, text[text.index("\n  wipe:\n") : text.index("\n  old:\n")], "")
    report = add_draft(tenant, create_draft({}, names=("pay", "wipe", "new")))
    assert (report.added, report.missing) == (["new"], ["old"])


def test_a_tool_name_of_another_system_gets_a_prefix(tenant):
    add_draft(tenant, create_draft())
    assert add_draft(tenant, create_draft(), "other").added == ["other.pay"]
    report = add_draft(tenant, create_draft(description="New."), "other")
    assert [change.setting for change in report.changed] == ["tools.other.pay.description"]


def test_without_a_record_every_setting_counts_as_the_users(tenant):
    add_draft(tenant, create_draft())
    (tenant / "drafted" / "bank.json").unlink()
    draft = create_draft(description="New.")
    draft.tools["pay"]["idempotent"] = True
    report = add_draft(tenant, draft)
    assert [change.setting for change in report.kept] == ["tools.pay.description"]
    assert not load_tenant_config(tenant).tools["pay"].idempotent


def test_a_new_tool_is_not_granted_under_edited_policies(tenant):
    add_draft(tenant, create_draft(), task="refund")
    (tenant / "bank.cedar").write_text('@id("all") permit (principal, action, resource);')
    report = add_draft(tenant, create_draft(names=("pay", "wipe")))
    assert report.added == ["wipe"]
    assert "wipe" not in load_tenant_config(tenant).tasks["refund"].tools


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "    params:\n      payee",
            "    business_key: payee\n    params:\n      payee",
            "invalid",
        ),
        ("    params:\n      payee", "    params: &shared\n      payee", "anchor"),
    ],
)
def test_a_refresh_that_cannot_be_made_writes_nothing(tenant, old, new, cause):
    add_draft(tenant, create_draft())
    edit_tenant(tenant, old, new)
    contents = {path: path.read_bytes() for path in tenant.rglob("*.*")}
    with pytest.raises(RemitError, match=cause):
        add_draft(tenant, create_draft({"recipient": STRING}))
    assert {path: path.read_bytes() for path in tenant.rglob("*.*")} == contents


@pytest.mark.usefixtures("tenant")
def test_the_command_remembers_the_system_and_its_filter(tmp_path):
    directory = tmp_path / "drafted-tenant"
    initialize_tenant(directory, from_openapi=write_api(tmp_path, "first.json", "ping"))
    source = write_api(tmp_path, "Pet Store.json", "pet_get", "pet_wipe", "user_get")
    with pytest.raises(RemitError, match="--exclude pet_whipe matches no tool"):
        add_system(directory, from_openapi=source, exclude=["pet_whipe"])
    add_system(directory, from_openapi=source, is_dry_run=True)
    add_system(directory, from_openapi=source, include=["pet_*"], exclude=["*_wipe"])

    write_api(tmp_path, "Pet Store.json", "pet_get", "pet_wipe", "pet_add", "user_get")
    add_system(directory, from_openapi=source)
    config = load_tenant_config(directory)
    assert list(config.tasks["assist"].tools) == ["pet_add", "pet_get", "ping"]
    assert sorted(config.systems) == ["pet-store", "upstream"]
    assert list(config.policies) == ["policies.cedar"]


def refresh_instructions(tenant, instructions):
    draft = create_draft()
    if instructions:
        draft.settings["instructions"] = instructions
    lines = list(add_draft(tenant, draft).describe_changes())
    return load_tenant_config(tenant).systems["bank"].instructions, lines


@pytest.mark.parametrize(
    ("old", "new", "expected_change"),
    [
        ("Old.", "New:\n- $a # b\n", '"Old." → "New:\\n- $a # b\\n"'),
        ("Old\ntext.\n", "New.", '"Old\\ntext.\\n" → "New."'),
        ("", "New.", 'nothing → "New."'),
        ("Old.", "", '"Old." → nothing'),
    ],
)
def test_a_refresh_shows_and_takes_changed_instructions(tenant, old, new, expected_change):
    refresh_instructions(tenant, old)
    expected_line = f"Changed systems.bank.instructions: {expected_change}"
    assert refresh_instructions(tenant, new) == (new, [expected_line])
    assert refresh_instructions(tenant, new) == (new, [])


def test_a_refresh_keeps_edited_instructions(tenant):
    refresh_instructions(tenant, "Old.")
    edit_tenant(tenant, "Old.", "Edited.")
    assert refresh_instructions(tenant, "Old.") == ("Edited.", [])
    assert refresh_instructions(tenant, "New.") == (
        "Edited.",
        ['Kept your systems.bank.instructions: "Edited.". The source has "New."'],
    )
