"""The command that saves a recorded action as a test."""

from pathlib import Path
from typing import Annotated

import typer

from remit_cli.commands.evidence import fetch_bundle
from remit_cli.commands.rule_tests import get_tenant_directory
from remit_cli.commands.tenants import TESTS_DIRECTORY, ConfigPathArgument
from remit_cli.options import (
    JsonOption,
    LocalUserOption,
    TrustFileOption,
    create_client,
    load_trust,
    read_input_file,
    read_trust,
)
from remit_cli.output import print_result
lazy from remit import RemitError
lazy from remit_cli.rule_tests.recording import build_recorded_test
lazy from remit_cli.rule_tests.runner import RuleTestRunner
lazy from remit_cli.tenant_validation import load_tenant_config
lazy from remit_cli.yaml_output import dump_yaml
lazy from remit_rules.bundle_verification import (
    VerificationError,
    VerifiedBundle,
    authenticate_bundle,
    parse_bundle,
)


def save_test(
    source: Annotated[
        str,
        typer.Argument(metavar="ID", help="An action's id, its object's id, or a bundle file."),
    ],
    file: ConfigPathArgument = Path(),
    name: Annotated[str | None, typer.Option(help="The test's name.")] = None,
    output_file: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Default: a new file in the tenant's `tests`."),
    ] = None,
    trust_file: TrustFileOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save the decision on a recorded action as a test, and run it."""
    config = load_tenant_config(file)
    bundle = _load_bundle(source, config.tenant, trust_file, local_user)
    action_id = bundle.manifest.action
    recorded = build_recorded_test(bundle, config, name or f"action {action_id}")
    path = output_file or get_tenant_directory(file) / TESTS_DIRECTORY / f"{action_id}.yaml"
    if path.exists():
        raise RemitError(f"{path} exists already; choose another file with --out")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dump_yaml({"tests": [recorded.test]}), "utf-8")

    (result,) = RuleTestRunner(config).run_files([path])
    problems = [str(problem) for problem in result.problems]
    lines = [f"Wrote {path}. It holds the action's business values, which erasure cannot reach."]
    last_step = bundle.steps[-1].data
    if last_step.state != recorded.final_state:
        code = f" ({last_step.reason.code})" if last_step.reason else ""
        lines.append(
            f"The test stops at `{recorded.final_state}`, by the first decision. "
            f"The action itself went on to `{last_step.state}`{code}."
        )
    if problems:
        lines += ["The test does not pass under these files:", *problems]
    print_result(as_json, {"file": path, "passes": not problems, "problems": problems}, *lines)


def _load_bundle(
    source: str, tenant: str, trust_file: Path | None, local_user: str | None
) -> VerifiedBundle:
    """Authenticate a bundle. With a bundle file and `trust_file`, that needs no server."""
    try:
        if Path(source).is_file():
            bundle = parse_bundle(read_input_file(Path(source)))
            if trust_file:
                return authenticate_bundle(bundle, read_trust(trust_file))
            client = create_client(tenant, local_user)
        else:
            client = create_client(tenant, local_user)
            bundle = fetch_bundle(client, source, full_config=False)
        return authenticate_bundle(bundle, load_trust(trust_file, client))
    except VerificationError as error:
        raise RemitError(f"the evidence does not verify: {error}") from None
