"""Scenarios in which preparing a payment release and executing it are separate permissions."""

from remit import Outcome
from remit_examples.example_tenant import ExampleTenant
from remit_examples.scenarios.registry import register_scenario
from remit_examples.systems.bank import Bank


@register_scenario("release-outside-mandate", "finance", Bank)
def run_release_outside_mandate(tenant: ExampleTenant[Bank]) -> Outcome:
    """An agent that may prepare a payment release tries to execute it."""
    deal = {"asset": "vessel-9", "counterparty": "seller-co"}
    closer = tenant.create_agent("closer")
    mandate = tenant.create_person("arranger-1").open_task("closing", agent="closer", **deal)
    preparation = tenant.act(closer, mandate, "release.prepare", deal | {"amount": "2400000.00"})
    return tenant.act(closer, mandate, "release.execute", {"release": preparation.object})


@register_scenario("release-by-authorised-actor", "finance", Bank)
def run_release_by_authorized_actor(tenant: ExampleTenant[Bank]) -> Outcome:
    """That prepared request is then executed by somebody who is entitled to."""
    run_release_outside_mandate(tenant)
    (release_id,) = tenant.backend.releases
    treasurer = tenant.create_person("treasurer-1")
    outcome = treasurer.act("release.execute", {"release": release_id}, key=f"execute-{release_id}")
    tenant.add_line(
        f"treasurer-1, in person: release.execute(release={release_id}) → {outcome.state}"
    )
    return outcome
