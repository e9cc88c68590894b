"""Finds settings with which no service starts outside the local stack.

Each problem names its remedy. Only loopback connections may go without TLS.
"""

from collections.abc import Iterator

from psycopg import ProgrammingError, pq
from psycopg.conninfo import conninfo_to_dict

from remit_contracts.tls import is_loopback
from remit_runtime.db.connection import Connection
from remit_runtime.settings import Settings

_OTHER_USERS_MODE_BITS = 0o007
# Neon commits to a quorum of WAL servers, so its local disk and `fsync` do not matter. This view
# lists only the settings of loaded extensions, and none that a user has made up.
_IS_NEON_SQL = "SELECT FROM pg_settings WHERE name = 'neon.timeline_id'"


def _is_kafka_protected(settings: Settings) -> bool:
    if settings.kafka_security == "SASL_PLAINTEXT":
        return all(is_loopback(address.rpartition(":")[0]) for address in settings.kafka.split(","))
    return settings.kafka_security == "SASL_SSL"


def _is_database_protected(url: str) -> bool:
    # libpq takes its defaults from the `PG*` variables.
    options = {
        option.keyword.decode(): option.val.decode()
        for option in pq.Conninfo.get_defaults()
        if option.val
    }
    options |= {name: str(value) for name, value in conninfo_to_dict(url).items()}
    hosts = [*options.get("host", "").split(","), *options.get("hostaddr", "").split(",")]
    tcp_hosts = [host for host in hosts if host and not host.startswith("/")]
    return options.get("sslmode") == "verify-full" or all(is_loopback(host) for host in tcp_hosts)


def find_unsafe_settings(settings: Settings) -> Iterator[str]:
    """Yield each problem that can be found without connecting."""
    if not _is_kafka_protected(settings):
        yield "Kafka is reached without TLS or without a user; set REMIT_KAFKA_SECURITY=SASL_SSL"
    try:
        if not _is_database_protected(settings.database_url.get_secret_value()):
            yield (
                "PostgreSQL's certificate is not checked; "
                "add sslmode=verify-full to REMIT_DATABASE_URL"
            )
    except ProgrammingError:
        yield "REMIT_DATABASE_URL is not a PostgreSQL URL or connection string"
    yield from settings.find_unsafe_listener_settings(settings.host)
    if settings.key_file.exists() and settings.key_file.stat().st_mode & _OTHER_USERS_MODE_BITS:
        yield f"every user can read {settings.key_file}; run chmod o= on it"
    if any(network.prefixlen == 0 for network in settings.allow_networks):
        yield (
            "REMIT_ALLOW_NETWORKS lets tenants reach every internal address; "
            "list only the business systems' networks"
        )
    if bool(settings.admin_issuer) != bool(settings.admin_subjects):
        yield "set both REMIT_ADMIN_ISSUER and REMIT_ADMIN_SUBJECTS, or neither"


async def find_unsafe_database_settings(connection: Connection) -> list[str]:
    """Return each problem with the PostgreSQL server or the service's role."""
    problems = []
    has_fsync = await connection.fetch_values(str, "SHOW fsync") == ["on"]
    if not has_fsync and not await connection.execute_sql(_IS_NEON_SQL):
        problems.append("PostgreSQL has fsync off, so a crash would lose claims; turn it on")
    if await connection.fetch_values(str, "SHOW is_superuser") == ["on"]:
        problems.append("the service's role is a superuser; use the one that `remit setup` made")
    return problems
