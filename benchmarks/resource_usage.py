"""Measures the CPU time and the memory of a stack's processes, and what its database writes."""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil
import psycopg

from remit_stack.stack import Stack

# The name under which the benchmark's own process, which generates the load, is reported.
LOAD_GENERATOR = "load"
_BYTES_PER_MB = 2**20
# The rows of these tables are deleted as soon as their work is done.
QUEUE_TABLES = ["outbox", "work", "letters", "parked_batches"]
_DATABASE_USAGE_SQL = """
    SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint, sum(pg_total_relation_size(relid))::bigint
    FROM pg_stat_user_tables WHERE relname <> ALL(%s)
"""


class DatabaseUsage(NamedTuple):
    """The WAL that the server has written, and the size of the services' tables and indexes."""

    wal_bytes: int
    stored_bytes: int


def _sum_cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of `process` and of its children.

    PostgreSQL's workers start and exit at any time. The time of a child that has exited is in its
    parent's `children_user` and `children_system`.
    """
    total_s = 0.0
    for member in (*process.children(), process):
        with suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            total_s += times.user + times.system + times.children_user + times.children_system
    return total_s


def get_cpu_seconds(stack: Stack) -> dict[str, float]:
    """Return the CPU time so far of each server and service, and of the load generator."""
    cpu_seconds = {
        name: _sum_cpu_seconds(process)
        for name, process in stack.get_processes().items()
        if name != "supervisor"
    }
    return cpu_seconds | {LOAD_GENERATOR: time.process_time()}


def get_cpu_seconds_since(stack: Stack, start: dict[str, float]) -> dict[str, float]:
    """Return each process's CPU time since `start`, an earlier result of `get_cpu_seconds`."""
    return {name: total_s - start[name] for name, total_s in get_cpu_seconds(stack).items()}


def get_memory_mb(stack: Stack) -> dict[str, int]:
    """Return the resident set size of each of the stack's processes."""
    return {
        name: round(process.memory_info().rss / _BYTES_PER_MB)
        for name, process in stack.get_processes().items()
    }


def get_database_usage(stack: Stack) -> DatabaseUsage:
    """Return the totals so far. The stored size omits the queues, and includes dead rows."""
    with psycopg.connect(stack.database_admin) as connection:
        (row,) = connection.execute(_DATABASE_USAGE_SQL, [QUEUE_TABLES])
    return DatabaseUsage(*row)
