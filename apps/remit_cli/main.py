"""Loads the requested command, and converts expected errors to a message and exit status 1."""

import gc
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

import typer

from remit.errors import Refused, RemitError
from remit_cli.output import print_error

# Each command's `module:function` in `remit_cli.commands`.
_COMMANDS_BY_HELP_PANEL = {
    "The local stack": {
        "up": "stack:start_stack",
        "down": "stack:stop_stack",
        "secret": "stack:store_secret",
        "demo": "demo:run_demo",
        "shop": "demo:run_shop",
    },
    "Your own servers": {
        "setup": "provisioning:set_up_servers",
        "serve": "deployment:serve_service",
        "doctor": "deployment:diagnose_problems",
        "rotate": "deployment:rotate_service_key",
        "bus-user": "provisioning:create_bus_user",
    },
    "Configuring": {
        "init": "drafts:initialize_tenant",
        "add": "drafts:add_system",
        "validate": "rule_tests:validate_tenant",
        "test": "rule_tests:run_rule_tests",
        "save-test": "recorded_tests:save_test",
        "plan": "tenants:plan_config",
        "apply": "tenants:apply_config",
        "access": "access:show_agent_access",
        "what-if": "rollout:simulate_config",
        "suggest": "rollout:suggest_config",
        "key": "tenants:ensure_signing_key",
        "machine-secret": "tenants:generate_machine_secret",
    },
    "Agents": {
        "mcp": "agents:run_gateway",
        "bridge": "agents:run_bridge",
        "call": "agents:call_tool",
        "new-conversation": "agents:start_conversation",
    },
    "People's controls": {
        "approvals": "approvals:list_approval_requests",
        "approve": "approvals:approve_request",
        "reject": "approvals:reject_request",
        "withdraw": "approvals:withdraw_approval",
        "edit": "approvals:edit_request",
        "revoke": "revocations:revoke_scope",
        "kill": "revocations:confirm_and_revoke_scope",
        "revocations": "revocations:show_revocations",
        "lift": "revocations:lift_tombstone",
        "compensate": "revocations:compensate_effects",
        "settle": "settlements:settle_actions",
    },
    "Evidence": {
        "why": "evidence:show_explanation",
        "bundle": "evidence:download_bundle",
        "verify": "evidence:verify_file",
        "search": "audit:search_actions",
        "export": "audit:export_period",
        "checkpoint": "audit:update_checkpoint",
        "reconcile": "audit:reconcile_objects",
        "challenge": "governance:challenge_action",
        "correct": "governance:correct_action",
        "hold": "governance:create_hold",
        "holds": "governance:list_holds",
        "release": "governance:release_hold",
        "erase": "governance:erase_values",
    },
    "SOC": {
        "watch": "soc:watch_events",
        "anomalies": "anomalies:list_anomalies",
        "acknowledge": "anomalies:acknowledge_anomalies",
        "forward": "soc:forward_events",
    },
}


def _load_command(reference: str) -> Callable[..., None]:
    module_name, function_name = reference.split(":")
    module = import_module(f"remit_cli.commands.{module_name}")
    function: Callable[..., None] = getattr(module, function_name)
    return function


def _do_nothing() -> None:
    pass


def create_app(arguments: Sequence[str]) -> typer.Typer:
    """Return an app that can run `arguments`, without the commands that they cannot reach."""
    app = typer.Typer(
        help=(
            "Keeps every AI agent action bounded, valid when it executes, "
            "reconstructible and revocable."
        ),
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        # Without a callback, Typer would turn a single command into the program itself.
        callback=_do_nothing,
    )
    commands = [
        (name, reference, panel_title)
        for panel_title, references in _COMMANDS_BY_HELP_PANEL.items()
        for name, reference in references.items()
    ]
    requested_commands = [command for command in commands if command[0] in arguments[:1]]
    is_listing_commands = list(arguments) in ([], ["--help"])
    for name, reference, panel_title in requested_commands or commands:
        function = _load_command(reference)
        register = app.command(name, help=function.__doc__, rich_help_panel=panel_title)
        # The list shows no parameters, and evaluating their annotations would import the contracts.
        register(_do_nothing if is_listing_commands else function)
    return app


def _skip_unused_imports(arguments: Sequence[str]) -> None:
    """Keep libraries from importing features that `remit` never uses."""
    # httpx imports its optional command line, with Click and Pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if not arguments or "--help" in arguments:
        # Typer's help formatter imports Rich's Markdown and traceback renderers.
        previous_mode = sys.get_lazy_imports()
        sys.set_lazy_imports("all")
        try:
            import_module("typer.rich_utils")
        finally:
            sys.set_lazy_imports(previous_mode)


def main() -> None:
    """Run the command in `sys.argv`. Report a `RemitError` or `OSError` without a traceback."""
    arguments = sys.argv[1:]
    as_json = "--json" in arguments
    _skip_unused_imports(arguments)
    try:
        create_app(arguments)()
    except RemitError as error:
        error_code = error.code if isinstance(error, Refused) else None
        print_error(str(error), error_code, as_json=as_json)
        sys.exit(1)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        print_error(message, None, as_json=as_json)
        sys.exit(1)
    finally:
        # The interpreter would otherwise traverse every object as it exits.
        gc.freeze()
