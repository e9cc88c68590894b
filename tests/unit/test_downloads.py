"""Downloading Kafka and PostgreSQL from a mirror, which is a mock server here."""

from hashlib import sha256

import pytest

from remit_stack.downloads import StackError, download_kafka_jars, install_conda_package

LOCK = "".join(
    f"{sha256(name.encode()).hexdigest()}  org.example:{name}:1\n" for name in ("one", "two")
)
FIRST_JAR_PATH = "/org/example/one/1/one-1.jar"
SECOND_JAR_PATH = "/org/example/two/1/two-1.jar"


@pytest.fixture
def mirror(mock_server, tmp_path, monkeypatch):
    """A mock Maven and conda mirror that serves two jars, with an empty download cache."""
    for name, value in {
        "CACHE": tmp_path,
        "MAVEN_MIRROR": mock_server.url,
        "CONDA_MIRROR": f"{mock_server.url}/conda-forge",
    }.items():
        monkeypatch.setenv(f"REMIT_{name}", str(value))
    mock_server.responses |= {FIRST_JAR_PATH: b"one", SECOND_JAR_PATH: b"two"}
    return mock_server


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [(b"tampered", "does not match its pinned SHA-256"), ((503, b""), "REMIT_MAVEN_MIRROR")],
)
def test_a_bad_download_says_what_to_do_and_leaves_nothing(
    mirror, tmp_path, response, expected_error
):
    mirror.responses[SECOND_JAR_PATH] = response
    with pytest.raises(StackError, match=expected_error):
        download_kafka_jars(LOCK)
    assert [path for path in tmp_path.iterdir() if path.suffix != ".lock"] == []

    mirror.responses[SECOND_JAR_PATH] = b"two"
    contents = [path.read_bytes() for path in download_kafka_jars(LOCK).iterdir()]
    assert sorted(contents) == [b"one", b"two"]


def test_jars_are_fetched_once(mirror):
    first_directory = download_kafka_jars(LOCK)
    second_directory = download_kafka_jars(LOCK)
    assert first_directory == second_directory
    assert len(mirror.requests) == 2


def test_a_failed_conda_install_says_what_to_do_and_leaves_nothing(mirror, tmp_path):
    with pytest.raises(StackError, match="REMIT_CONDA_MIRROR"):
        install_conda_package("postgresql", 18)
    assert mirror.requests, "it failed before it asked the mirror"
    assert not (tmp_path / "postgresql-18").exists()
