"""Build edits: functions that change an example tenant's configuration in place."""

import hashlib


def set_config_value(path, value):
    """Return an edit that sets the value at `path`, whose keys are separated by `/`."""

    def edit(config):
        *parent_keys, last_key = path.split("/")
        for key in parent_keys:
            config = config.setdefault(key, {})
        config[last_key] = value

    return edit


def combine_edits(*edits):
    """Return an edit that applies `edits` in order."""

    def apply_all(config):
        for edit in edits:
            edit(config)

    return apply_all


def add_policy(text):
    """Return an edit that adds a Cedar policy file."""
    return set_config_value("policies/extra.cedar", text)


def add_machine(name, *powers, **fields):
    """Return an edit that adds a machine whose secret equals its name."""
    secret_sha256 = hashlib.sha256(name.encode()).hexdigest()
    machine = {"secret_sha256": secret_sha256, "powers": list(powers), **fields}
    return set_config_value(f"machines/{name}", machine)


def add_custom_tool(tool, system=None):
    """Return an edit to the shop that adds the tool `do`, and the task `do` that covers it."""
    default_tool = {"kind": "write", "system": "shop", "call": {"path": "/do"}}
    task = {
        "purpose": "testing",
        "roles": "customer",
        "agents": ["operations", "payments"],
        "tools": {"do": {}},
    }
    return combine_edits(
        set_config_value("tools/do", default_tool | tool),
        set_config_value("roles/customer/tools/do", {}),
        set_config_value("roles/support/tools/do", {}),
        set_config_value("tasks/do", task),
        lambda config: config["systems"]["shop"].update(system or {}),
    )
