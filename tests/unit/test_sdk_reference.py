"""The SDK reference is current, and documents every public name."""

import remit
from remit._reference import list_entries, render_reference
from tests.helpers.constants import ROOT


def test_the_reference_page_is_current():
    committed_page = (ROOT / "docs" / "sdk-reference.md").read_text("utf-8")
    assert committed_page == render_reference(), "run `make generate`"


def test_every_public_member_has_a_docstring():
    # A dataclass without a docstring gets its signature as one.
    undocumented_names = [
        entry.name
        for entry in list_entries()
        if not entry.docstring or entry.docstring.startswith(f"{entry.name}(")
    ]
    assert undocumented_names == []


def test_the_reference_covers_exports_adapters_and_inherited_members():
    names = {entry.name for entry in list_entries()}
    assert names >= set(remit.__all__)
    assert names >= {"async_tools", "MandatedExecutor.work"}
    assert names >= {"Agent.act", "Person.revoke", "Person.local", "Outcome.final", "Trust.by_id"}
