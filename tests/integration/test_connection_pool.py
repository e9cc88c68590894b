"""The pool through restarts, demotions and poolers. Faults affect only a role of the test's own."""

import asyncio
import secrets
import socket
import sys
from contextlib import AsyncExitStack, closing, contextmanager
from functools import partial

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import func
from sqlmodel import select

from remit_runtime.db.driver import open_driver
from remit_runtime.db.engine import POOL_SIZE, Database
from remit_runtime.errors import DependencyUnavailableError, TransactionPoolingError
from remit_stack.executables import get_unprivileged_options
from tests.helpers.database import execute_sql
from tests.helpers.polling import wait_until
from tests.helpers.prerequisites import require_executable
from tests.helpers.processes import find_free_port, run_server

LONG_TIMEOUT_S = 60


async def ping_database(database):
    async with database.connect() as connection:
        await connection.execute_sql("SELECT")


class Role:
    """A PostgreSQL role, whose connections a test can end or refuse."""

    def __init__(self, stack):
        self.name = f"pool_test_{secrets.token_hex(4)}"
        self.password = secrets.token_hex(16)
        self.url = make_conninfo(stack.database_admin, user=self.name, password=self.password)
        self.execute_as_admin = partial(execute_sql, stack)

    def alter(self, clause):
        self.execute_as_admin(f"ALTER ROLE {self.name} {clause}")

    def terminate_connections(self):
        query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s"
        wait_until(lambda: not self.execute_as_admin(query, self.name))


@pytest.fixture
def role(stack):
    new_role = Role(stack)
    execute_sql(stack, f"CREATE ROLE {new_role.name} LOGIN PASSWORD '{new_role.password}'")
    yield new_role
    new_role.terminate_connections()
    execute_sql(stack, f"DROP ROLE {new_role.name}")


def run_with_database(url, scenario, borrow_timeout_s=LONG_TIMEOUT_S):
    async def run():
        database = Database(url, borrow_timeout_s=borrow_timeout_s)
        try:
            return await scenario(database)
        finally:
            await database.close()

    return asyncio.run(run())


async def run_on_every_connection(database, sql="SELECT"):
    """Borrow the whole pool, run `sql` on each connection, and return the backends' ids."""
    backend_pids = set()
    async with AsyncExitStack() as exit_stack:
        for _ in range(POOL_SIZE):
            connection = await exit_stack.enter_async_context(database.connect())
            await connection.execute_sql(sql)
            backend_pids.add(await connection.fetch_one(select(func.pg_backend_pid())))
    return backend_pids


def test_no_request_fails_on_a_connection_from_before_a_restart(role):
    async def scenario(database):
        old_pids = await run_on_every_connection(database)
        assert await run_on_every_connection(database) == old_pids
        role.terminate_connections()
        assert (await run_on_every_connection(database)).isdisjoint(old_pids)

    run_with_database(role.url, scenario)


def test_more_borrowers_than_connections_wait_for_a_restart_and_all_succeed(role):
    async def scenario(database):
        await ping_database(database)
        role.alter("NOLOGIN")
        role.terminate_connections()
        tasks = [asyncio.create_task(ping_database(database)) for _ in range(10 * POOL_SIZE)]
        finished_tasks, _ = await asyncio.wait(tasks, timeout=0.5)
        assert not finished_tasks
        role.alter("LOGIN")
        await asyncio.gather(*tasks)

    run_with_database(role.url, scenario)


def test_after_the_timeout_a_borrower_is_told_why_it_has_no_connection(role):
    async def scenario(database):
        async with AsyncExitStack() as exit_stack:
            for _ in range(POOL_SIZE):
                await exit_stack.enter_async_context(database.connect())
            with pytest.raises(DependencyUnavailableError, match="became free"):
                await ping_database(database)
        role.alter("NOLOGIN")
        role.terminate_connections()
        with pytest.raises(DependencyUnavailableError, match="not permitted to log in"):
            await ping_database(database)

    run_with_database(role.url, scenario, borrow_timeout_s=0.2)


def test_one_refused_write_removes_every_connection_to_a_read_only_server(role):
    write_sql = "CREATE TEMP TABLE probe ()"

    async def scenario(database):
        await run_on_every_connection(database, "SET default_transaction_read_only = on")
        role.alter("SET default_transaction_read_only = on")
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            async with database.connect() as connection:
                await connection.execute_sql(write_sql)
        with pytest.raises(DependencyUnavailableError, match="read-only"):
            await ping_database(database)
        role.alter("RESET default_transaction_read_only")
        assert len(await run_on_every_connection(database, write_sql)) == POOL_SIZE

    run_with_database(role.url, scenario, borrow_timeout_s=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="this needs TCP_USER_TIMEOUT")
def test_the_sockets_timeouts_add_up_to_less_than_30_seconds(role):
    async def read_socket_options():
        async with await open_driver(role.url, {}) as driver:
            with closing(socket.socket(fileno=socket.dup(driver.fileno()))) as duplicate:
                assert duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
                names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_USER_TIMEOUT)
                return [duplicate.getsockopt(socket.IPPROTO_TCP, name) for name in names]

    idle_s, interval_s, user_timeout_ms = asyncio.run(read_socket_options())
    user_timeout_s = user_timeout_ms / 1000
    assert 0 < idle_s < user_timeout_s
    assert 2 * user_timeout_s + interval_s < 30


@contextmanager
def run_pgbouncer(role, directory, settings):
    """Run PgBouncer in front of the stack's database, and yield the role's URL through it."""
    executable = require_executable("pgbouncer")
    server = conninfo_to_dict(role.url)
    port = find_free_port()
    (directory / "users.txt").write_text(f'"{role.name}" "{role.password}"\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={server['host']} port={server['port']}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {directory}/users.txt\n{settings}\n"
    )
    # PgBouncer refuses to run as root, and reads its files before it changes user.
    user_options = ["--user=nobody"] if get_unprivileged_options() else []
    with run_server(port, [executable, *user_options, directory / "pgbouncer.ini"]) as process:
        yield make_conninfo(role.url, host="127.0.0.1", port=port)
        process.kill()


def test_pgbouncer_in_session_mode_is_accepted(role, tmp_path):
    settings = f"pool_mode = session\ndefault_pool_size = {POOL_SIZE}"
    with run_pgbouncer(role, tmp_path, settings) as url:
        assert len(run_with_database(url, run_on_every_connection)) == POOL_SIZE


@pytest.mark.parametrize(
    "settings",
    [
        "pool_mode = transaction",
        "pool_mode = transaction\nserver_round_robin = 1",
        "pool_mode = statement",
    ],
)
def test_pgbouncer_in_another_mode_is_refused_with_the_reason(role, tmp_path, settings):
    with run_pgbouncer(role, tmp_path, settings) as url:
        # Two overlapping transactions leave two backends for the pooler to choose from.
        if "transaction" in settings:
            with psycopg.connect(url) as first_client, psycopg.connect(url) as second_client:
                first_client.execute("SELECT")
                second_client.execute("SELECT")
        with pytest.raises(TransactionPoolingError, match="pool_mode = session"):
            run_with_database(url, ping_database)
