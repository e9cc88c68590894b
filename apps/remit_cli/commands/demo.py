"""Commands that run the examples."""

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from remit_cli.options import JsonOption
from remit_cli.output import get_state_style, print_json, print_line
lazy from remit import RemitError
lazy from remit_contracts.outcome_wording import format_reason
lazy from remit_contracts.wording import get_state_label
lazy from remit_examples.scenarios import SCENARIOS, ScenarioResult, run_scenario
lazy from remit_examples.systems.shop import Shop
lazy from remit_stack.stack import Stack

_DEFAULT_SHOP_PORT = 8077


def run_demo(
    names: Annotated[
        list[str] | None, typer.Argument(help="The scenarios to run. Default: all.")
    ] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", help="A directory for trust.json and each scenario's bundle."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the example scenarios, on the running stack or on a temporary one."""
    for name in names or ():
        if name not in SCENARIOS:
            raise RemitError(f"there is no scenario {name}; there are: {', '.join(SCENARIOS)}")
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)

    summaries = []
    with ExitStack() as exit_stack:
        stack = Stack()
        is_temporary = not stack.is_up
        if is_temporary:
            message = "Starting Kafka, PostgreSQL and the six services for the demo."
            print_line(message, "dim", to_stderr=True)
            stack = exit_stack.enter_context(Stack.temporary())
        if output_directory:
            (output_directory / "trust.json").write_bytes(stack.home.trust_path.read_bytes())

        for name in names or SCENARIOS:
            result = run_scenario(name, stack)
            summaries.append(
                {
                    "name": name,
                    "outcome": result.outcome,
                    "stopped_by": result.reason.check if result.reason else None,
                    "effects": result.effect_count,
                }
            )
            if output_directory:
                bundle_file = output_directory / f"{name}.bundle.json"
                bundle_file.write_text(result.bundle.model_dump_json(indent=1), "utf-8")
            if not as_json:
                _print_scenario_result(name, result, with_why_command=not is_temporary)
    if as_json:
        print_json({"scenarios": summaries})


def run_shop(port: int = _DEFAULT_SHOP_PORT) -> None:
    """Run the example shop, which the tenant from `remit init` calls."""
    shop = Shop(allow_anonymous=True)
    shop.start(port)
    print_line(
        f"The example shop is at {shop.url}, with its refunds at /refunds. Stop it with Ctrl-C."
    )
    # The shop runs in another thread. Block until the process is interrupted.
    threading.Event().wait()


def _print_scenario_result(name: str, result: ScenarioResult, *, with_why_command: bool) -> None:
    print_line()
    print_line(f"{name}: {result.story}", "bold")
    for line in result.lines:
        print_line(f"  {line}")
    outcome = f"{get_state_label(result.outcome)}."
    if result.reason:
        outcome += f" {format_reason(result.reason.detail)}"
    print_line(f"  {outcome}", get_state_style(result.outcome))
    print_line(f"  Effects that the business system counted: {result.effect_count}.")
    if with_why_command:
        print_line(f"  remit why {result.action} --tenant {result.tenant}", "dim")
