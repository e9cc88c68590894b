"""Commands that draft a tenant, or one more system for a tenant."""

import os
from pathlib import Path
from typing import Annotated
lazy from importlib import resources

import typer

from remit_cli.commands.tenants import TESTS_DIRECTORY, ConfigPathArgument, validate_name
from remit_cli.options import JsonOption
from remit_cli.output import print_result
lazy from remit import RemitError, SigningKey
lazy from remit.local_stack import Home
lazy from remit_cli.scaffold import tenant_writer
lazy from remit_cli.scaffold.draft_record import DraftRecord, ToolFilter, digest_source
lazy from remit_cli.scaffold.draft_secrets import add_default_credential, store_secrets
lazy from remit_cli.scaffold.example_test import render_example_tests
lazy from remit_cli.scaffold.from_mcp import draft_tools_from_mcp
lazy from remit_cli.scaffold.from_openapi import draft_tools_from_openapi
lazy from remit_cli.scaffold.from_python import draft_tools_from_python
lazy from remit_cli.scaffold.local_bridges import register_server
lazy from remit_cli.scaffold.system_addition import AdditionOptions, SystemAddition
lazy from remit_cli.scaffold.tenant_writer import Draft
lazy from remit_cli.tenant_validation import validate_tenant_files

# The agent that starter/tenant.yaml declares for programs, beside the gateway's default agent.
_STARTER_AGENT = "operations"

FromMcpOption = Annotated[
    str | None, typer.Option(help="An MCP server's URL, or its command in quotes.")
]
FromOpenApiOption = Annotated[
    str | None, typer.Option(help="An OpenAPI 3 or Swagger 2 document: a file or a URL.")
]
FromPythonOption = Annotated[
    str | None,
    typer.Option(help="A Python file or module with governed functions. It is imported."),
]
BaseUrlOption = Annotated[
    str | None, typer.Option(help="The API's base URL, instead of the one in its document.")
]
TrustReadOnlyOption = Annotated[
    bool,
    typer.Option(
        "--trust-read-only", help="Draft declared reads and GETs as reads, which need no approval."
    ),
]
IncludeOption = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Draft only the tools whose names match. Repeatable."),
]
ExcludeOption = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Leave out the tools whose names match. Repeatable."),
]


def initialize_tenant(
    directory: Annotated[Path, typer.Argument()] = Path(),
    from_mcp: FromMcpOption = None,
    from_openapi: FromOpenApiOption = None,
    from_python: FromPythonOption = None,
    url: BaseUrlOption = None,
    trust_read_only: TrustReadOnlyOption = False,
    include: IncludeOption = None,
    exclude: ExcludeOption = None,
    tenant: Annotated[str, typer.Option(envvar="REMIT_TENANT")] = "acme",
    as_json: JsonOption = False,
) -> None:
    """Write a working tenant with a test, and a key for each of its agents.

    REMIT_UPSTREAM_TOKEN is the secret for an MCP or OpenAPI server.
    """
    tenant_file = directory / "tenant.yaml"
    policies_file = directory / "policies.cedar"
    test_file = directory / TESTS_DIRECTORY / "example.yaml"
    for path in (tenant_file, policies_file, test_file):
        if path.exists():
            raise RemitError(f"{path} exists already; choose another directory")

    draft = _create_draft(from_mcp, from_openapi, from_python, url, trust_read_only=trust_read_only)
    tool_filter = ToolFilter(include=include or [], exclude=exclude or [])
    if draft:
        tool_filter.check_patterns(draft)
        draft = tool_filter.select_tools(draft)
    elif include or exclude:
        raise RemitError("--include and --exclude need a source to draft tools from")
    agent_name = tenant_writer.AGENT_NAME if draft else _STARTER_AGENT
    key_file = Home.from_env().get_agent_key_path(validate_name(tenant), agent_name)
    agent_key_id = SigningKey.ensure(key_file).id

    notes = []
    test_file.parent.mkdir(parents=True, exist_ok=True)
    if draft:
        tenant_file.write_text(draft.render_yaml(tenant, agent_key_id), "utf-8")
        policies_file.write_text(tenant_writer.POLICIES, "utf-8")
        record = DraftRecord(
            source_digest=digest_source(from_mcp or from_openapi or from_python or ""),
            filter=tool_filter,
            task=tenant_writer.TASK_NAME,
            instructions=draft.settings.get("instructions"),
            tools=draft.tools,
        )
        record.save(directory, tenant_writer.SYSTEM_NAME)
        secret_notes = store_secrets(draft, draft.build_systems(), tenant, _get_upstream_token())
        notes = draft.notes + secret_notes
        if from_mcp and draft.needs_bridge and draft.url:
            notes.append(register_server(tenant, tenant_writer.SYSTEM_NAME, from_mcp, draft.url))
        # A draft with errors is still written, for the user to correct.
        config = validate_tenant_files(tenant_file).config
        test_file.write_text(render_example_tests(config.tools if config else {}), "utf-8")
    else:
        for path in (tenant_file, policies_file, test_file):
            file_name = path.relative_to(directory).as_posix()
            path.write_text(_render_starter_file(file_name, tenant), "utf-8")

    skipped_operations = draft.skipped_operations if draft else []
    next_commands = f"remit test {directory} && remit up && remit apply {tenant_file}"
    print_result(
        as_json,
        {
            "files": [tenant_file, policies_file, test_file],
            "key_file": key_file,
            "left_out": skipped_operations,
            "notes": notes,
        },
        f"Wrote {tenant_file}, {policies_file} and {test_file}. The agent's key is {key_file}.",
        *(f"Left out {operation}." for operation in skipped_operations),
        *notes,
        f"Next: {next_commands}",
    )


def add_system(
    file: ConfigPathArgument = Path(),
    from_mcp: FromMcpOption = None,
    from_openapi: FromOpenApiOption = None,
    from_python: FromPythonOption = None,
    url: BaseUrlOption = None,
    trust_read_only: TrustReadOnlyOption = False,
    system: Annotated[
        str | None, typer.Option(help="The system's name. Default: one derived from the source.")
    ] = None,
    include: IncludeOption = None,
    exclude: ExcludeOption = None,
    task: Annotated[
        str | None, typer.Option(help="The task template that gets the new tools. Default: assist.")
    ] = None,
    approval: Annotated[
        str | None, typer.Option(help="The approval rule for their changes. Default: review.")
    ] = None,
    is_dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the changes, and write nothing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add a system's tools to a tenant's files, or refresh them and show what changed.

    REMIT_UPSTREAM_TOKEN is the secret for an MCP or OpenAPI server.
    """
    draft = _create_draft(from_mcp, from_openapi, from_python, url, trust_read_only=trust_read_only)
    if draft is None:
        raise RemitError(
            "give the source of the tools, with --from-mcp, --from-openapi or --from-python"
        )
    has_filter = bool(include or exclude)
    options = AdditionOptions(
        source=from_mcp or from_openapi or from_python or "",
        system=system and validate_name(system),
        filter=ToolFilter(include=include or [], exclude=exclude or []) if has_filter else None,
        task=task,
        approval_rule=approval,
    )
    addition = SystemAddition(file, draft, options)
    if not is_dry_run:
        addition.write_files(_get_upstream_token())
    report = addition.report
    if is_dry_run:
        conclusion = "Nothing was written."
    elif report.files:
        conclusion = f"Wrote {', '.join(map(str, report.files))}. Next: remit plan {file}"
    else:
        conclusion = f"The tools of {report.system} are up to date."
    print_result(as_json, report, *report.describe_changes(), conclusion)


def _get_upstream_token() -> str | None:
    return os.environ.get("REMIT_UPSTREAM_TOKEN")


def _create_draft(
    mcp_source: str | None,
    openapi_source: str | None,
    python_source: str | None,
    base_url: str | None,
    *,
    trust_read_only: bool,
) -> Draft | None:
    """Draft tools from whichever source is set. Return None if none is."""
    token = _get_upstream_token()
    if sum(map(bool, (mcp_source, openapi_source, python_source))) > 1:
        raise RemitError("give only one of --from-mcp, --from-openapi and --from-python")
    if mcp_source:
        draft = draft_tools_from_mcp(mcp_source, token, trust_read_only=trust_read_only)
    elif openapi_source:
        draft = draft_tools_from_openapi(
            openapi_source, token, base_url, trust_read_only=trust_read_only
        )
    elif python_source:
        draft = draft_tools_from_python(python_source)
    else:
        return None
    draft.require_tools()
    add_default_credential(draft, token)
    return draft


def _render_starter_file(file_name: str, tenant: str) -> str:
    template = (resources.files("remit_cli") / "starter" / file_name).read_text("utf-8")
    text = template.replace("TENANT", tenant)
    for agent_name in (_STARTER_AGENT, tenant_writer.AGENT_NAME):
        key = SigningKey.ensure(Home.from_env().get_agent_key_path(tenant, agent_name))
        text = text.replace(f"{agent_name.upper()}_KEY", key.id)
    return text
