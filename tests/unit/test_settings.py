"""Outside the local stack, a service refuses to start with unsafe settings."""

import asyncio
from types import SimpleNamespace

import pytest

from remit_runtime.settings import Settings
from remit_runtime.startup_checks import find_unsafe_database_settings, find_unsafe_settings

SAFE = {
    "kafka": "kafka.example.com:9093",
    "database_url": "postgresql://postgres.example.com/remit?sslmode=verify-full",
    "key_file": "key.pem",
    "trust_file": "trust.json",
    "host": "0.0.0.0",
    "tls_cert_file": "tls.pem",
}


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({}, None),
        (
            {
                "kafka": "127.0.0.1:9092",
                "kafka_security": "SASL_PLAINTEXT",
                "database_url": "host=localhost",
            },
            None,
        ),
        ({"kafka": "127.0.0.1:9092", "kafka_security": "PLAINTEXT"}, "SASL_SSL"),
        (
            {"kafka": "127.0.0.1:9092,kafka.example.com:9092", "kafka_security": "SASL_PLAINTEXT"},
            "SASL_SSL",
        ),
        (
            {"database_url": "postgresql://postgres.example.com/remit?sslmode=require"},
            "verify-full",
        ),
        ({"database_url": "host=localhost hostaddr=192.0.2.1"}, "verify-full"),
        ({"database_url": "nonsense"}, "not a PostgreSQL URL"),
        ({"tls_cert_file": None}, "REMIT_TLS_CERT_FILE"),
        (
            {"tls_cert_file": None, "host": "127.0.0.1", "tls_client_ca_file": "ca.crt"},
            "REMIT_TLS_CERT_FILE",
        ),
        ({"allow_networks": "10.0.0.0/8, 0.0.0.0/0"}, "list only"),
        ({"admin_issuer": "https://login.example.com"}, "REMIT_ADMIN_SUBJECTS"),
    ],
)
def test_each_unsafe_setting_is_named_with_its_remedy(change, remedy):
    problems = list(find_unsafe_settings(Settings(**SAFE | change)))

    if remedy is None:
        assert problems == []
    else:
        assert len(problems) == 1
        assert remedy in problems[0]


@pytest.mark.parametrize(
    ("fsync", "is_neon", "expected_count"), [("on", False, 0), ("off", False, 1), ("off", True, 0)]
)
def test_fsync_may_be_off_only_on_neon(fsync, is_neon, expected_count):
    async def fetch_values(_type, sql):
        return [{"SHOW fsync": fsync, "SHOW is_superuser": "off"}[sql]]

    async def execute_sql(_sql):
        return 1 if is_neon else 0

    connection = SimpleNamespace(fetch_values=fetch_values, execute_sql=execute_sql)
    assert len(asyncio.run(find_unsafe_database_settings(connection))) == expected_count
