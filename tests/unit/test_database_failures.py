"""How PostgreSQL's errors are handled, and which connection options apply."""

import pytest
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField

from remit_runtime.db import migrate
from remit_runtime.db.driver import add_default_options
from remit_runtime.errors import TransactionPoolingError, is_transient_error


def build_limit_error(source_function):
    return errors.ProgramLimitExceeded(
        info={DiagnosticField.SOURCE_FUNCTION: source_function.encode()}
    )


@pytest.mark.parametrize(
    ("error", "is_outage"),
    [
        (errors.ReadOnlySqlTransaction(), True),
        (errors.DiskFull(), True),
        (errors.OutOfMemory(), True),
        (errors.IoError(), True),
        (errors.TooManyConnections(), True),
        (errors.AdminShutdown(), True),
        (errors.TransactionTimeout(), True),
        (build_limit_error("GetNewTransactionId"), True),
        (ExceptionGroup("", [errors.DiskFull(), OSError()]), True),
        (ExceptionGroup("", [errors.DiskFull(), KeyError()]), False),
        (build_limit_error("index_form_tuple"), False),
        (errors.StatementTooComplex(), False),
        (errors.CheckViolation(), False),
        (TransactionPoolingError(), False),
    ],
    ids=repr,
)
def test_an_error_is_an_outage_if_the_same_work_can_succeed_later(error, is_outage):
    assert is_transient_error(error) == is_outage


def test_options_in_the_url_or_the_environment_override_the_defaults(monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "20")
    url = "postgresql://127.0.0.1/remit?tcp_user_timeout=0&target_session_attrs=primary"
    options = conninfo_to_dict(add_default_options(url))
    assert options["tcp_user_timeout"] == "0"
    assert options["target_session_attrs"] == "primary"
    assert "connect_timeout" not in options
    assert options["keepalives_idle"] == "4"


@pytest.mark.parametrize(
    ("message", "expected_hash_flags"),
    [
        (b"Neon only supports being given plaintext passwords", [True, False]),
        (b"password type is not a plain text", [True, False]),
        (b"permission denied to create role", [True]),
    ],
)
def test_a_password_is_sent_unhashed_only_on_demand(monkeypatch, message, expected_hash_flags):
    hash_flags = []

    def refuse_role(*_, is_new, hash_password):
        hash_flags.append(hash_password)
        raise errors.InternalError_(info={DiagnosticField.MESSAGE_PRIMARY: message})

    monkeypatch.setattr(migrate, "role_exists", lambda *_: False)
    monkeypatch.setattr(migrate, "_write_role", refuse_role)
    with pytest.raises(errors.InternalError_):
        migrate.create_role("host=127.0.0.1", "executor", "secret")
    assert hash_flags == expected_hash_flags
