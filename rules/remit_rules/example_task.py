"""Opens a task template with example inputs, to see the mandate that it gives."""

from datetime import UTC, datetime

from remit_contracts.identity import LOCAL_ISSUER, AuthenticatedSubject
from remit_contracts.mandates import Hop, Mandate
from remit_contracts.tenant_config import TaskTemplate, TenantConfig
from remit_contracts.types import Json
from remit_rules.delegation import create_root_mandate
from remit_rules.normalization import build_example_value

_EXAMPLE_ID = "0" * 32
_EXAMPLE_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def build_example_inputs(template: TaskTemplate) -> dict[str, Json]:
    """Return a short value for each input of `template`."""
    return {name: build_example_value(field) for name, field in template.inputs.items()}


def open_example_task(config: TenantConfig, template_name: str) -> Mandate:
    """Return the first agent's mandate, for a subject without groups, or raise `RefusalError`."""
    template = config.tasks[template_name]
    inputs = build_example_inputs(template)
    subject = AuthenticatedSubject(issuer=LOCAL_ISSUER, id="x", at=_EXAMPLE_TIME)
    hop = Hop(mandate=_EXAMPLE_ID, agent=template.agents[0], revocations=0)
    return create_root_mandate(
        config, template_name, inputs, subject, _EXAMPLE_ID, hop, _EXAMPLE_TIME
    )
