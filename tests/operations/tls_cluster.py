"""An operator's servers: three Kafka brokers with SASL over TLS, and TLS-only PostgreSQL."""

import os
import shutil
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import trustme
from cryptography.hazmat.primitives import serialization

from remit_stack import downloads, executables, processes, servers
from tests.helpers.processes import find_free_port

BROKER_PROPERTIES = """
node.id={node}
controller.quorum.voters={voters}
listener.security.protocol.map=CLIENT:SASL_SSL,CONTROLLER:SASL_PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location={directory}/tls.pem
ssl.truststore.type=PEM
ssl.truststore.location={directory}/ca.crt
offsets.topic.replication.factor=3
log.flush.interval.messages=1000000
"""


def write_certificates(directory):
    """Write `tls.pem`, a key and certificate for 127.0.0.1, and `ca.crt`, its issuer."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    directory.mkdir(exist_ok=True)
    (directory / "tls.pem").write_bytes(pem + certificate.cert_chain_pems[0].bytes())
    authority.cert_pem.write_to_path(directory / "ca.crt")


def _create_tls_postgres(directory):
    child, url = servers.create_postgres_process(
        directory,
        executables.find_postgres(directory / "none"),
        find_free_port(),
        "postgres-secret",
    )
    data = directory / "postgres" / "data"
    for name in ("server.key", "server.crt"):
        shutil.copy(directory / "tls.pem", data / name)
        os.chown(data / name, data.stat().st_uid, -1)
        (data / name).chmod(0o600)
    (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
    with (data / "postgresql.conf").open("a") as config_file:
        config_file.write("ssl = on\n")
    return child, f"{url} sslmode=verify-full sslrootcert={directory}/ca.crt"


@contextmanager
def run_tls_servers(directory):
    """Run the servers for the duration of the block, and yield the brokers and variables."""
    write_certificates(directory)
    # Each broker has a client port and a controller port.
    ports = {node: (find_free_port(), find_free_port()) for node in (1, 2, 3)}
    brokers = {}
    voters = ",".join(f"{node}@127.0.0.1:{port}" for node, (_, port) in ports.items())
    postgres, url = _create_tls_postgres(directory)
    try:
        for node, broker_ports in ports.items():
            broker_directory = directory / str(node)
            (broker_directory / "logs").mkdir(parents=True)
            overrides = BROKER_PROPERTIES.format(node=node, voters=voters, directory=directory)
            brokers[node], _ = servers.create_kafka_process(
                broker_directory,
                executables.find_java(),
                downloads.download_kafka_jars(),
                broker_ports,
                "kafka-secret",
                overrides,
            )
        (directory / "logs").mkdir()
        for child in (*brokers.values(), postgres):
            child.restart_if_exited()
        variables = {
            "REMIT_KAFKA": ",".join(f"127.0.0.1:{port}" for port, _ in ports.values()),
            "REMIT_KAFKA_USER": "admin",
            "REMIT_KAFKA_PASSWORD": "kafka-secret",
            "REMIT_KAFKA_CA_FILE": str(directory / "ca.crt"),
            "REMIT_DATABASE_URL": url,
        }
        yield SimpleNamespace(brokers=brokers, variables=variables)
    finally:
        for child in (*brokers.values(), postgres):
            if child.process and child.process.poll() is None:
                processes.stop_processes(
                    [psutil.Process(child.process.pid)], signal.SIGINT, seconds=1
                )
                child.process.wait()
