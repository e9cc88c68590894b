"""The links and the YAML examples in the README and in docs/."""

import re

import pytest
from ruamel.yaml import YAML

from remit_contracts.keys import SigningKey
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tools import Tool
from tests.helpers.constants import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REQUIRED_FIELDS = {
    TenantConfig: {"version": 1, "tenant": "acme", "sign_in": {"issuer": "local"}, "roles": {}},
    Tool: {"kind": "write", "system": "shop"},
}


def list_anchors(page):
    """Return the link anchor of each heading in a Markdown page."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_yaml_examples_match_the_schema(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", text):
        assert (page.parent / file).exists(), (file, anchor)
        if anchor:
            assert anchor in list_anchors(page.parent / file), (file, anchor)
    for example in re.findall(r"(?s)```yaml\n(.*?)```", text):
        yaml_text = example.replace('keys: "…"', f'keys: "{SigningKey().id}"')
        yaml_text = yaml_text.replace('"…"', f'"{"0" * 64}"')
        settings = YAML(typ="safe").load(yaml_text)
        model = TenantConfig if settings.keys() <= TenantConfig.model_fields.keys() else Tool
        model.model_validate(REQUIRED_FIELDS[model] | settings)
