"""Starting and stopping the local stack. Each test starts its own servers."""

import asyncio
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.structs import TopicPartition

from remit.local_stack import Home
from remit_contracts import topics
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.shop import Shop
from remit_stack.processes import is_running
from remit_stack.stack import Stack
from tests.helpers.actions import create_agent_with_mandate, fetch_verified_summary
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.database import list_logged_events
from tests.helpers.polling import wait_until
from tests.helpers.processes import restart_process, run_cli


def list_process_tree(stack):
    """Return the stack's processes and all their descendants."""
    processes = []
    for process in stack.get_processes().values():
        processes += [process, *process.children(recursive=True)]
    return processes


def list_running_commands(processes):
    """Return the command lines of those of `processes` that are still running."""
    return [process.cmdline() for process in processes if is_running(process)]


@pytest.fixture
def new_stack():
    """A stack that is not started, whose path has a space and a non-ASCII letter."""
    with tempfile.TemporaryDirectory(prefix="remit test ") as directory:
        stack = Stack(Home(Path(directory) / "hôme"))
        try:
            yield stack
        finally:
            stack.down()


def delete_records(stack, topic):
    """Delete every record in the first two partitions of `topic`."""

    async def delete_all():
        admin = AIOKafkaAdminClient(**stack.kafka_admin.build_client_options())
        await admin.start()
        await admin.delete_records(
            {TopicPartition(topic, partition): RecordsToDelete(-1) for partition in range(2)}
        )
        await admin.close()

    asyncio.run(delete_all())


def test_the_local_stack_from_up_to_down(new_stack):
    home = new_stack.home.path
    addresses = run_cli(home, "up", "--json")
    output = run_cli(home, "up", "--json")
    assert output == addresses
    assert len(addresses["services"]) == 6

    pids = {process.pid for process in list_process_tree(new_stack)}
    listening_ips = [
        connection.laddr.ip
        for connection in psutil.net_connections()
        if connection.pid in pids and connection.status == psutil.CONN_LISTEN
    ]
    assert len(listening_ips) >= 9
    assert {ip.removeprefix("::ffff:") for ip in listening_ips} == {"127.0.0.1"}

    secrets = [path.read_text() for path in (home / "passwords").iterdir()]
    commands = str([process.cmdline() for process in new_stack.get_processes().values()])
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert not any(secret in commands for secret in secrets)

    with ExampleTenant(new_stack, "shop", Shop()) as shop:
        agent, mandate = create_agent_with_mandate(shop, "returns")
        refund = agent.act(mandate, "shop.refund", SMALL_REFUND, key="k")
        pending = agent.act(mandate, "shop.refund", LARGE_REFUND | {"order": "o-78"})
        processes = list_process_tree(new_stack)
        supervisor = new_stack.get_processes()["supervisor"]
        # The fork server and the resource tracker of `multiprocessing` are not in the PID file.
        # Suspended, they cannot exit by themselves.
        for process in set(supervisor.children()) - set(new_stack.get_processes().values()):
            process.suspend()
        supervisor.kill()
        run_cli(home, "down")
        assert list_running_commands(processes) == []

        # Kafka's data is not needed to start again.
        shutil.rmtree(home / "kafka")
        output = run_cli(home, "up", "--json")
        assert output == addresses

        outcome = agent.act(mandate, "shop.refund", SMALL_REFUND, key="k")
        assert outcome.action == refund.action
        assert fetch_verified_summary(shop, refund)["replayed"]

        shop.approve("supervisor-1", pending)
        pending.wait(60)
        assert pending.state == "succeeded"
        assert shop.backend.effect_count == 2

        # Records that leave Kafka before the evidence service has read them raise the alarm.
        fetch_verified_summary(shop, pending)
        new_stack.get_processes()["evidence"].suspend()
        for _ in range(2):
            create_agent_with_mandate(shop)
        delete_records(new_stack, topics.DELEGATIONS.name)
        restart_process(new_stack, "evidence")

        def publish_and_check_for_gap():
            create_agent_with_mandate(shop)
            anomalies = list_logged_events(new_stack, "_platform", "anomaly.found")
            return any(anomaly["rule"] == "evidence_gap" for anomaly in anomalies)

        wait_until(publish_and_check_for_gap)

    processes = list_process_tree(new_stack)
    output = run_cli(home, "down", "--json")
    assert output == {"stopped": True}
    assert list_running_commands(processes) == []


def test_a_users_own_servers_and_no_development_sign_in_outside_the_stack(new_stack, tmp_path):
    with Stack.temporary() as servers:
        variables = servers.kafka_admin.to_environment() | {
            "REMIT_DATABASE_URL": servers.database_admin
        }
        output = run_cli(new_stack.home.path, "up", status=1, **variables)
        assert "keys that are not in" in output

        output = run_cli(tmp_path, "setup", tmp_path / "other", status=1, **variables)
        assert "keys that are not in" in output

        run_cli(tmp_path, "setup", servers.home.path, **variables)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        executable = shlex.quote(str(Path(sys.executable).with_name("remit")))
        script = (
            f". {servers.home.path}/authority.env && "
            f"REMIT_PORT={port} REMIT_LOCAL_KEY=any exec {executable} serve authority"
        )
        with (
            ExampleTenant(servers, "shop", Shop()) as shop,
            subprocess.Popen(["sh", "-c", script]) as process,
        ):

            def request_plan():
                headers = {"Authorization": f"Bearer {servers.home.sign_in('admin')}"}
                try:
                    return httpx.post(
                        f"http://127.0.0.1:{port}/v1/tenants/{shop.tenant}/plan",
                        headers=headers,
                        json=shop.config,
                    ).json()
                except httpx.TransportError:
                    return None

            try:
                response_body = wait_until(request_plan)
                assert response_body["error"] == "sign_in_invalid"
            finally:
                process.terminate()
        assert process.returncode == 0


def test_the_stack_runs_on_servers_named_by_variables(new_stack):
    with Stack.temporary() as servers:
        processes_by_name = servers.get_processes()
        processes_by_name.pop("supervisor").suspend()
        for name in processes_by_name.keys() - {"kafka", "postgres"}:
            processes_by_name[name].terminate()
        new_stack.home.path.mkdir()
        for file_name in ("keys", "passwords", "trust.json"):
            (new_stack.home.path / file_name).symlink_to(servers.home.path / file_name)
        variables = servers.kafka_admin.to_environment() | {
            "REMIT_DATABASE_URL": servers.database_admin
        }
        output = run_cli(new_stack.home.path, "up", "--json", **variables)
        assert output["kafka"] == variables["REMIT_KAFKA"]
        assert not new_stack.get_processes().keys() & {"kafka", "postgres"}

        output = run_cli(new_stack.home.path, "demo", "refund-confirmed", "--json")
        assert output["scenarios"][0]["effects"] == 1

        new_stack.down()
