"""Dump and restore a stack's schemas with PostgreSQL's own programs."""

import subprocess
from contextlib import ExitStack

from remit_stack import executables
from tests.helpers.database import execute_sql
from tests.helpers.processes import pause_process


def _run_postgres_program(stack, program, *arguments, input=None):
    command = [
        executables.find_postgres(stack.home.path / "postgres" / "data") / program,
        *arguments,
        stack.database_admin,
    ]
    process = subprocess.run(command, input=input, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def dump_schemas(stack, services):
    """Return an SQL dump of the schemas of `services`."""
    return _run_postgres_program(stack, "pg_dump", *(f"--schema=remit_{name}" for name in services))


def restore_schemas(stack, services, dump_sql):
    """Replace the schemas of `services` with a dump.

    The services keep running, as they would through a failover to an older copy.
    """
    roles = [f"remit_{name}" for name in services]
    with ExitStack() as paused_services:
        for name in stack.get_processes().keys() & set(services):
            paused_services.enter_context(pause_process(stack, name))
        execute_sql(
            stack,
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = ANY(%s)",
            roles,
        )
        script = f"DROP SCHEMA {', '.join(roles)} CASCADE;\n{dump_sql}"
        _run_postgres_program(
            stack, "psql", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file=-", input=script
        )
