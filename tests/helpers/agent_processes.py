"""Lets another process act as an agent of an `ExampleTenant`."""

from remit_contracts.keys import write_secret_file
from tests.helpers.keys import export_private_key_pem


def build_agent_environment(tenant, mandate, agent="operations"):
    """Store the agent's key, and return the variables for `Agent.from_env` and `REMIT_MANDATE`."""
    home = tenant.stack.home
    key_pem = export_private_key_pem(tenant.keys[agent])
    write_secret_file(home.get_agent_key_path(tenant.tenant, agent), key_pem)
    return {
        "REMIT_HOME": str(home.path),
        "REMIT_TENANT": tenant.tenant,
        "REMIT_AGENT": agent,
        "REMIT_MANDATE": mandate.token,
    }
