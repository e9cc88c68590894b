"""Sets up one Kafka node and one PostgreSQL server that listen only on the loopback interface."""

import os
import shutil
import subprocess
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo
from pydantic import SecretStr

from remit_contracts.canonical_json import encode_base64url
from remit_contracts.kafka_settings import KafkaSettings
from remit_contracts.keys import write_secret_file
from remit_stack.downloads import StackError
from remit_stack.executables import get_unprivileged_options
from remit_stack.processes import ChildProcess, start_command

_MAX_ERROR_OUTPUT_CHARACTERS = 1000
_CLUSTER_ID_BYTES = 16

_KAFKA_PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller_port}
listeners=CLIENT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=CLIENT://127.0.0.1:{port}
controller.listener.names=CONTROLLER
inter.broker.listener.name=CLIENT
listener.security.protocol.map=CLIENT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
listener.name.client.sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.controller.sasl.enabled.mechanisms=PLAIN
sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN
sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512
sasl.mechanism.controller.protocol=PLAIN
listener.name.client.scram-sha-512.sasl.jaas.config=\\
  org.apache.kafka.common.security.scram.ScramLoginModule required \\
  username="admin" password="{password}";
listener.name.controller.plain.sasl.jaas.config=\\
  org.apache.kafka.common.security.plain.PlainLoginModule required \\
  username="admin" password="{password}" user_admin="{password}";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin
log.dirs=data
auto.create.topics.enable=false
# With one broker, only the disk makes an acknowledgement durable.
log.flush.interval.messages=1
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
# A broker that was killed can rejoin only once its last session has run out.
broker.heartbeat.interval.ms=1000
broker.session.timeout.ms=5000
# One node needs no empty metadata records, each of which is written to the disk.
metadata.max.idle.interval.ms=0
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=1048576
num.network.threads=2
num.io.threads=4
"""
_KAFKA_LOGGING_PROPERTIES = """\
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m%n
"""
_JVM_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    # On a small machine, the optimizing compiler costs the services more CPU than it saves Kafka.
    "-XX:TieredStopAtLevel=1",
    "-Dlog4j2.configurationFile=log4j2.properties",
)


def create_kafka_process(
    home_directory: Path,
    java: Path,
    jar_directory: Path,
    ports: tuple[int, int],
    password: str,
    overrides: str = "",
) -> tuple[ChildProcess, KafkaSettings]:
    """Configure a Kafka node, and return its process, not yet started, and its admin's settings.

    `ports` holds the client port and the controller port. `overrides` is appended to
    `server.properties`.
    """
    client_port, controller_port = ports
    kafka_directory = home_directory / "kafka"
    properties = _KAFKA_PROPERTIES.format(
        port=client_port, controller_port=controller_port, password=password
    )
    write_secret_file(kafka_directory / "server.properties", properties + overrides)
    write_secret_file(kafka_directory / "log4j2.properties", _KAFKA_LOGGING_PROPERTIES)
    java_command = [str(java), *_JVM_OPTIONS, "-cp", f"{jar_directory}/*"]
    if not _is_kafka_storage_formatted(kafka_directory):
        _format_kafka_storage(kafka_directory, java_command, password)

    command = [*java_command, "kafka.Kafka", "server.properties"]
    child = ChildProcess(
        name="kafka",
        start=partial(start_command, command, cwd=kafka_directory),
        log_file=home_directory / "logs" / "kafka.log",
    )
    admin_settings = KafkaSettings(
        kafka=f"127.0.0.1:{client_port}",
        kafka_security="SASL_PLAINTEXT",
        kafka_mechanism="SCRAM-SHA-512",
        kafka_user="admin",
        kafka_password=SecretStr(password),
        kafka_partitions=2,
        kafka_replicas=1,
    )
    return child, admin_settings


def _is_kafka_storage_formatted(kafka_directory: Path) -> bool:
    checkpoint_file = kafka_directory / "data" / "bootstrap.checkpoint"
    marker_file = kafka_directory / "formatted"
    return checkpoint_file.exists() or marker_file.exists()


def _format_kafka_storage(kafka_directory: Path, java_command: list[str], password: str) -> None:
    shutil.rmtree(kafka_directory / "data", ignore_errors=True)
    # The password is passed in a file, so that it never appears in the process list.
    arguments_file = kafka_directory / "format.args"
    write_secret_file(
        arguments_file, f"--add-scram\nSCRAM-SHA-512=[name=admin,password={password}]\n"
    )
    # The fixed first byte keeps the encoded id from starting with a hyphen.
    cluster_id = (b"r" + sha256(password.encode()).digest())[:_CLUSTER_ID_BYTES]
    command = [
        *java_command,
        "kafka.tools.StorageTool",
        "format",
        "-c",
        "server.properties",
        f"--cluster-id={encode_base64url(cluster_id)}",
        f"@{arguments_file.name}",
    ]
    _run_setup_command("Kafka", command, cwd=kafka_directory)
    arguments_file.rename(kafka_directory / "formatted")


def create_postgres_process(
    home_directory: Path, bin_directory: Path, port: int, password: str
) -> tuple[ChildProcess, str]:
    """Configure PostgreSQL, and return its process, not yet started, and its admin's conninfo."""
    postgres_directory = home_directory / "postgres"
    postgres_directory.mkdir(exist_ok=True, mode=0o700)
    popen_options = get_unprivileged_options()
    is_dropping_privileges = bool(popen_options)
    # The path by which PostgreSQL's processes reach `postgres_directory`.
    accessible_path = str(postgres_directory)
    if is_dropping_privileges:
        # The unprivileged user may be unable to traverse the parent directories.
        # An inherited file descriptor gives access to this directory without them.
        os.chown(postgres_directory, popen_options["user"], popen_options["group"])
        descriptor = os.open(postgres_directory, os.O_RDONLY)
        popen_options["pass_fds"] = [descriptor]
        accessible_path = f"/proc/self/fd/{descriptor}"
    popen_options |= {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}

    if not (postgres_directory / "data").exists():
        _initialize_postgres_data(
            postgres_directory, accessible_path, bin_directory, password, popen_options
        )

    server_settings = {
        "listen_addresses": "127.0.0.1",
        "port": port,
        "unix_socket_directories": "",
        "shared_buffers": "256MB",
        "max_connections": 200,
        "max_wal_size": "4GB",
        "autovacuum_naptime": "15s",
        # A failed statement's text and details can hold business values, so they are not logged.
        "log_error_verbosity": "terse",
        "log_min_error_statement": "panic",
    }
    command = [str(bin_directory / "postgres"), "-D", f"{accessible_path}/data"]
    command += [f"--{name}={value}" for name, value in server_settings.items()]
    child = ChildProcess(
        name="postgres",
        start=partial(start_command, command, **popen_options),
        log_file=home_directory / "logs" / "postgres.log",
    )
    admin_conninfo = make_conninfo(
        host="127.0.0.1", port=port, user="admin", password=password, dbname="postgres"
    )
    return child, admin_conninfo


def _initialize_postgres_data(
    postgres_directory: Path,
    accessible_path: str,
    bin_directory: Path,
    password: str,
    popen_options: dict[str, Any],
) -> None:
    """Run `initdb` in a temporary directory, and rename that to `data` once it is complete."""
    temporary_directory = postgres_directory / "draft"
    password_file = postgres_directory / "password"
    shutil.rmtree(temporary_directory, ignore_errors=True)
    write_secret_file(password_file, password)
    shutil.chown(password_file, popen_options.get("user", os.geteuid()))
    command = [
        str(bin_directory / "initdb"),
        f"--pgdata={accessible_path}/{temporary_directory.name}",
        "--username=admin",
        "--auth=scram-sha-256",
        f"--pwfile={accessible_path}/{password_file.name}",
        "--encoding=UTF8",
        "--locale=C",
    ]
    _run_setup_command("PostgreSQL", command, **popen_options)
    password_file.unlink()
    temporary_directory.rename(postgres_directory / "data")


def _run_setup_command(server_name: str, command: list[str], **subprocess_options: Any) -> None:
    result = subprocess.run(command, capture_output=True, text=True, **subprocess_options)
    if result.returncode != 0:
        error_output = result.stderr.strip()[-_MAX_ERROR_OUTPUT_CHARACTERS:]
        raise StackError(f"could not set up {server_name}: {error_output}")
