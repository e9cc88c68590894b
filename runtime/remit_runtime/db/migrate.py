"""Each service's role, schema and migrations. The runtime's tables have their own history."""

import re
from importlib.resources import files
from pathlib import Path

import psycopg
import sqlalchemy
from psycopg import sql
from psycopg.conninfo import make_conninfo
lazy from alembic import command, config

from remit_contracts.types import ServiceName
from remit_runtime.db.connection import Connection
from remit_runtime.db.driver import add_default_options
from remit_runtime.db.locks import AdvisoryLock
from remit_runtime.db.shared_tables import get_schema_name

_RUNTIME_MIGRATIONS = Path(__file__).with_name("migrations")
_ALEMBIC_SCRIPTS = Path(__file__).with_name("alembic")
# Neon and the credcheck extension refuse a hashed password with these words.
_PLAINTEXT_DEMAND = re.compile(r"plain ?text")


def _list_histories(service_name: ServiceName) -> dict[str, Path]:
    """Return each directory of migrations, by the table that records its applied revision."""
    service_migrations = Path(str(files(f"remit_{service_name}"))) / "migrations"
    return {"runtime_version": _RUNTIME_MIGRATIONS, "service_version": service_migrations}


def role_exists(admin_url: str, service_name: ServiceName) -> bool:
    """Return whether the server has the role of `service_name`."""
    with psycopg.connect(add_default_options(admin_url)) as connection:
        query = "SELECT FROM pg_roles WHERE rolname = %s"
        return connection.execute(query, [get_schema_name(service_name)]).rowcount > 0


def _is_role_usable(url: str) -> bool:
    """Return whether the role in `url` can log in, and owns the schema that has its name."""
    try:
        with psycopg.connect(add_default_options(url)) as connection:
            query = (
                "SELECT FROM pg_namespace "
                "WHERE nspname = current_user AND pg_get_userbyid(nspowner) = current_user"
            )
            return connection.execute(query).rowcount > 0
    except psycopg.OperationalError:
        return False


def _write_role(
    admin_url: str, role_name: str, password: str, *, is_new: bool, hash_password: bool
) -> None:
    with psycopg.connect(add_default_options(admin_url)) as connection:
        if hash_password:
            password_hash = connection.pgconn.encrypt_password(
                password.encode(), role_name.encode()
            )
            password = password_hash.decode()
        for statement in (
            "CREATE ROLE {0} LOGIN PASSWORD {1}" if is_new else "ALTER ROLE {0} PASSWORD {1}",
            "GRANT {0} TO CURRENT_USER",
            "CREATE SCHEMA IF NOT EXISTS {0} AUTHORIZATION {0}",
        ):
            connection.execute(sql.SQL(statement).format(sql.Identifier(role_name), password))


def create_role(admin_url: str, service_name: ServiceName, password: str) -> str:
    """Create a role that owns one schema, and return its connection string.

    A role that already works with `password` is left as it is, so the admin needs no privilege.
    """
    role_name = get_schema_name(service_name)
    url = make_conninfo(admin_url, user=role_name, password=password)
    is_new = not role_exists(admin_url, service_name)
    if not is_new and _is_role_usable(url):
        return url
    try:
        # A hash keeps the password out of the server's log.
        _write_role(admin_url, role_name, password, is_new=is_new, hash_password=True)
    except psycopg.Error as error:
        if not _PLAINTEXT_DEMAND.search(error.diag.message_primary or ""):
            raise
        _write_role(admin_url, role_name, password, is_new=is_new, hash_password=False)
    return url


def migrate_schema(url: str, service_name: ServiceName) -> None:
    """Apply the runtime's and the service's missing migrations, in one transaction."""
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(add_default_options(url)),
        poolclass=sqlalchemy.NullPool,
    )
    with engine.begin() as connection:
        connection.exec_driver_sql(
            f"SELECT pg_advisory_xact_lock(hashtext(current_schema()), {AdvisoryLock.MIGRATION})"
        )
        for version_table, directory in _list_histories(service_name).items():
            attributes = {"connection": connection, "version_table": version_table}
            options = config.Config(attributes=attributes)
            options.set_main_option("script_location", str(_ALEMBIC_SCRIPTS))
            options.set_main_option("path_separator", "newline")
            options.set_main_option("version_locations", str(directory))
            command.upgrade(options, "head")


async def is_schema_current(connection: Connection, service_name: ServiceName) -> bool:
    """Return whether the newest migration of both histories has been applied."""
    for version_table, directory in _list_histories(service_name).items():
        # A file's name begins with its revision, so a service need not import Alembic.
        newest_revision = max(path.name.partition("_")[0] for path in directory.glob("[0-9]*.py"))
        try:
            revisions = await connection.fetch_values(
                str, f"SELECT version_num FROM {version_table}"
            )
        except psycopg.errors.UndefinedTable:
            return False
        if revisions != [newest_revision]:
            return False
    return True
