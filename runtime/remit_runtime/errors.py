"""The runtime's exceptions, and how a failure is classified and logged."""

import asyncio
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from aiokafka.errors import KafkaError

from remit_runtime.log_config import log
from remit_runtime.metrics import FAILURES


class ConfigurationError(Exception):
    """The service cannot start. The message gives the remedy."""


class TransactionPoolingError(ConfigurationError, psycopg.NotSupportedError):
    """A pooler shares PostgreSQL's sessions between connections."""


class DependencyUnavailableError(Exception):
    """A server did not answer, so the work is retried. The message holds no business values."""


class ConflictError(DependencyUnavailableError):
    """A transaction lost a race, and can be retried at once."""


class StaleControlStateError(ConflictError):
    """The control state on which a decision was based is older than the fence."""


class ConcurrentUpdateError(ConflictError):
    """Another transaction changed a row after this one read it."""


_TRANSIENT_ERRORS = (
    DependencyUnavailableError,
    OSError,
    KafkaError,
    # This includes a shutdown, a full disk, an I/O error and a lack of memory or connections.
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.TransactionTimeout,
    # A demoted primary, or a managed server whose disk is nearly full.
    psycopg.errors.ReadOnlySqlTransaction,
    # The fence or the inbox's horizon has no row, as while a dump is being loaded.
    psycopg.errors.NoDataFound,
)
_PROGRAM_LIMIT_SQLSTATE_CLASS = "54"
# These refuse every write until a vacuum has averted the wraparound of transaction ids.
_WRAPAROUND_GUARD_FUNCTIONS = ("GetNewTransactionId", "GetNewMultiXactId")


def is_transient_error(error: BaseException) -> bool:
    """Return whether `error` comes from an outage, so that the same work can succeed later."""
    if isinstance(error, BaseExceptionGroup):
        return all(is_transient_error(member) for member in error.exceptions)
    if isinstance(error, psycopg.Error) and (error.sqlstate or "").startswith(
        _PROGRAM_LIMIT_SQLSTATE_CLASS
    ):
        # Any other limit is exceeded by the statement itself, which would fail again.
        return error.diag.source_function in _WRAPAROUND_GUARD_FUNCTIONS
    # uvloop raises this for a write to a closed connection, and aiokafka passes it on.
    if type(error) is RuntimeError and str(error).endswith("the handler is closed"):
        return True
    return isinstance(error, _TRANSIENT_ERRORS)


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or the name of its type if that is empty.

    PostgreSQL quotes values in later lines.
    """
    return str(error).partition("\n")[0] or type(error).__name__


def log_bug(activity: str, error: BaseException) -> None:
    """Log the type and the stack of `error`. Its message is omitted, since it can quote a value."""
    FAILURES.labels("bug").inc()
    frames = [
        f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)
    ]
    sqlstate = getattr(error, "sqlstate", None)
    log.error("bug", doing=activity, error=type(error).__name__, sqlstate=sqlstate, at=frames)


def log_failure(activity: str, error: BaseException) -> None:
    """Log `error` as an outage if it is transient, and otherwise as a bug."""
    if not is_transient_error(error):
        log_bug(activity, error)
        return
    FAILURES.labels("outage").inc()
    log.warning("outage", doing=activity, error=type(error).__name__, detail=get_first_line(error))


@contextmanager
def convert_spurious_cancellation() -> Iterator[None]:
    """Turn a `CancelledError` into a transient error, unless the current task was cancelled.

    aiokafka lets the cancellation of its own tasks escape, which would end the caller silently.
    """
    try:
        yield
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task is not None and task.cancelling():
            raise
        raise DependencyUnavailableError(
            "a client raised CancelledError, but the calling task was not cancelled"
        ) from None
