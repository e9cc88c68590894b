"""Governed functions without a server: their signatures, their drafts and their configuration."""

import time
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

import remit
from remit._function_tool import find_function_tool
from remit_cli.commands.drafts import add_system, initialize_tenant
from remit_cli.scaffold.from_python import draft_function_tool
from remit_cli.tenant_validation import load_tenant_config, validate_tenant_files
from remit_contracts.tools import Tool
from remit_rules.normalization import normalize_fields

NOTES_MODULE = '''
import remit

@remit.govern("notes.add")
def add_note(title: str, pinned: bool = False) -> str:
    """Adds a note."""

@remit.govern("notes.find", kind="read")
async def find_note(title: str): ...

@remit.govern("notes.lock")
def lock_notes(lock: type(remit)): ...

def format_note(title: str): ...
'''


class Address(BaseModel):
    city: str
    country: str = "FR"
    floor: int | None = None


@dataclass
class Parcel:
    weight: Decimal
    labels: list[str] = field(default_factory=list)


@remit.govern("post.send")
def send_parcels(
    address: Address,
    parcels: list[Parcel],
    /,
    speed: Literal["slow", "fast"] = "slow",
    *,
    fee: Annotated[Decimal, Field(decimal_places=3)] = Decimal("0.125"),
    day: date | None = None,
    at: datetime | None = None,
    sender: str | None = "shop",
    extra: Any = None,
):
    return locals()


TOOL = find_function_tool(send_parcels)


def start_call(params, tool=TOOL, deadline_offset_s=60):
    """Run the tool's function as if `params` had been decided."""
    deadline = time.time() + deadline_offset_s
    fields = {"action": "0" * 32, "attempt": 1, "tool": tool.name, "permit": ""}
    return tool.start_call(remit.Effect(params=params, deadline=deadline, **fields))


def normalize_params(params):
    """Return `params` as Remit would decide them under the drafted tool."""
    return normalize_fields(Tool.model_validate(draft_function_tool(TOOL)).params, params)


def create_agent(agent_class=remit.Agent):
    """Return an agent that cannot send a request."""
    return agent_class("a", remit.SigningKey(), tenant="acme", endpoints=remit.Endpoints({}))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"speed": "fast", "sender": None, "extra": {"a": [1]}},
        {"day": date(2030, 1, 2), "at": datetime(2030, 1, 2, 3, tzinfo=UTC), "fee": Decimal(2)},
    ],
)
def test_arguments_keep_their_values_through_the_drafted_tool(options):
    args = (Address(city="Lyon"), [Parcel(Decimal("1.5"))])
    params = normalize_params(TOOL.bind_arguments(args, options))
    assert start_call(params) == TOOL.function(*args, **options)


def test_a_models_call_is_decided_with_the_same_defaults_as_a_programs():
    by_model = TOOL.add_defaults({"address": {"city": "Lyon"}, "parcels": [{"weight": "1"}]})
    assert by_model == TOOL.bind_arguments((Address(city="Lyon"), [Parcel(Decimal(1))]), {})
    assert by_model == {
        "address": {"city": "Lyon", "country": "FR", "floor": None},
        "parcels": [{"weight": "1", "labels": []}],
        "speed": "slow",
        "fee": "0.125",
        "sender": "shop",
    }


def test_a_function_does_not_run_with_values_that_were_not_decided_or_do_not_fit():
    params = TOOL.bind_arguments((Address(city="Lyon"), []), {})
    without_speed = {name: value for name, value in params.items() if name != "speed"}
    for wrong_params, message in [
        (without_speed, "speed has no decided value"),
        (params | {"insured": True}, "has no parameter insured"),
        (params | {"speed": "secret"}, "speed is invalid"),
        (params | {"address": {"city": "Lyon"}}, "address has a member without a decided value"),
    ]:
        with pytest.raises(remit.Failed, match=message) as caught:
            start_call(wrong_params)
        assert "secret" not in str(caught.value)
    with pytest.raises(remit.NotApplied):
        start_call(params, deadline_offset_s=-1)


def test_an_argument_that_json_would_change_is_refused():
    @remit.govern("login")
    def log_in(password: SecretStr): ...

    with pytest.raises(TypeError, match="does not keep its value"):
        log_in(SecretStr("a"))


def test_a_signature_that_cannot_be_a_tools_is_refused():
    def take_many(*names: str): ...
    def take_untyped(name): ...
    def take_reserved(remit_again: str): ...
    def yield_names(name: str):
        yield name

    for function, message in [
        (take_many, "variadic"),
        (take_untyped, "needs a type annotation"),
        (take_reserved, "reserved"),
        (yield_names, "generator"),
    ]:
        with pytest.raises(TypeError, match=message):
            remit.govern("tool")(function)
    with pytest.raises(TypeError, match="give the tool's name"):
        remit.govern(take_many)


def test_a_call_without_a_mandate_does_not_run():
    with pytest.raises(remit.NotConfigured, match="use_mandate"):
        send_parcels(Address(city="Lyon"), [])


def test_a_toolbox_refuses_functions_that_it_cannot_run():
    async def send_later(): ...

    for functions, message in [
        ([print], "not decorated"),
        ([remit.govern("later")(send_later)], "needs an AsyncAgent"),
        ([send_parcels, remit.govern("post.send")(lambda: None)], "two functions"),
    ]:
        with pytest.raises(TypeError, match=message):
            remit.Toolbox(create_agent(), "", functions=functions)


@pytest.fixture
def tenant(tmp_path, monkeypatch):
    """The directory of a starter tenant to which `NOTES_MODULE` was added."""
    monkeypatch.setenv("REMIT_HOME", str(tmp_path / "home"))
    module_file = tmp_path / f"notes_{tmp_path.name[-12:]}.py"
    module_file.write_text(NOTES_MODULE)
    initialize_tenant(tmp_path / "acme")
    add_system(tmp_path / "acme", from_python=str(module_file), system="notes", task="refund")
    return tmp_path / "acme"


def test_adding_a_module_drafts_its_governed_functions(capsys, tenant):
    tools = load_tenant_config(tenant).tools
    assert [name for name in tools if name.startswith("notes.")] == ["notes.add", "notes.find"]
    assert tools["notes.find"].is_read
    assert tools["notes.add"].dump_without_defaults() == {
        "kind": "write",
        "system": "notes",
        "runs_in": "agent",
        "description": "Adds a note.",
        "params": {"title": {"type": "string"}, "pinned": {"type": "boolean", "default": False}},
    }
    output = capsys.readouterr().out
    assert "notes.lock" in output
    assert "credentials" in output

    (module_file,) = tenant.parent.glob("*.py")
    with pytest.raises(remit.RemitError, match=r"another system has the tool notes\.add"):
        add_system(tenant, from_python=str(module_file), system="other")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("runs_in: agent", "undo: {path: /undo}", "undo: cannot be used with"),
        ("runs_in: agent", "call: {path: /add}", "call: cannot be used with"),
        ("runs_in: agent", "trusted_fields: {id: id}", "trusted_fields: cannot be used with"),
        ("runs_in: agent", "doubt: {mode: idempotent, key_window: 1h}", "doubt: cannot be used"),
        (
            "title: string",
            "  id: {type: string, designated: {created_by: notes.add}}",
            "created_by",
        ),
    ],
)
def test_nothing_may_rely_on_what_the_agent_reports(tenant, old, new, message):
    path = tenant / "tenant.yaml"
    path.write_text(path.read_text().replace(old, f"{old}\n    {new}", 1))
    assert message in "\n".join(map(str, validate_tenant_files(path).errors))
