"""Finds credentials that could not work with their system or its tools."""

from collections.abc import Iterator

from remit_contracts.systems import System
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tools import Tool
from remit_rules.config_errors import ErrorCollector


def _iterate_tool_errors(tool: Tool, system: System) -> Iterator[tuple[str, str]]:
    """Yield the setting and the message of each conflict with the system's `on_behalf_of`."""
    if tool.call is None:
        yield "system", "has `on_behalf_of`, but a worker gets no token; give it its own system"
    if tool.undo and not system.credential:
        yield "undo", "needs the system's `credential`, because the subject may have been revoked"
    if tool.doubt.lookup and not (system.credential or system.read_credential):
        yield (
            "doubt",
            (
                "a lookup needs the system's `credential` or `read_credential`, "
                "because the subject may have been revoked"
            ),
        )


def validate_credentials(config: TenantConfig, collector: ErrorCollector) -> None:
    """Add the errors in the credentials of each system to `collector`."""
    issuers = [provider.issuer for provider in config.sign_in]
    for name, system in config.systems.items():
        for setting in ("credential", "read_credential", "on_behalf_of"):
            credential = getattr(system, setting)
            if (
                credential
                and credential.client_certificate
                and (system.url or "").startswith("http:")
            ):
                collector.add_error(
                    ("systems", name, setting, "client_certificate"), "needs an https `url`"
                )
        if system.on_behalf_of:
            path = ("systems", name, "on_behalf_of")
            people_of = system.on_behalf_of.people_of
            collector.check_references((*path, "people_of"), [people_of], "issuers", issuers)
            grants = system.on_behalf_of.grants
            collector.check_references((*path, "grants"), grants, "grants", config.grants)
    for name, tool in config.tools.items():
        tool_system = config.systems.get(tool.system)
        if tool_system and tool_system.on_behalf_of:
            for setting, message in _iterate_tool_errors(tool, tool_system):
                collector.add_error(("tools", name, setting), message)
