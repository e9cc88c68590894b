"""How often a call's progress is stored, and what the gateway makes of it."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import pytest

from remit import Unavailable
from remit_contracts import limits
from remit_contracts.api_schemas import Progress
from remit_executor import repository
from remit_executor.connectors.progress import ProgressWriter
from remit_gateway.progress import ProgressRelay, compute_next_progress

JOB = SimpleNamespace(id="a-1", payload=SimpleNamespace(attempt=1, deadline=None))


async def close_and_drain(writer):
    writer.close()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


@pytest.mark.parametrize("report_count", [0, 100])
def test_a_short_call_causes_no_query(report_count):
    database = MagicMock()

    async def run_call():
        writer = ProgressWriter(database, JOB)
        for index in range(report_count):
            writer.record_progress(Progress(progress=index))
        await close_and_drain(writer)

    asyncio.run(run_call())
    database.connect.assert_not_called()


def test_a_burst_is_stored_once_and_then_deleted(monkeypatch):
    monkeypatch.setattr(limits, "PROGRESS_WRITE_INTERVAL_S", 0.001)
    monkeypatch.setattr(repository, "delete_progress", AsyncMock())

    async def run_call():
        rows = asyncio.Queue()
        monkeypatch.setattr(repository, "save_progress", lambda _, row: rows.put(row))
        writer = ProgressWriter(MagicMock(), JOB)
        for index in range(100):
            writer.record_progress(Progress(progress=index))
        assert Progress.model_validate_json((await rows.get()).progress).progress == 99
        await close_and_drain(writer)
        assert rows.empty()

    asyncio.run(run_call())
    repository.delete_progress.assert_awaited_once()


@pytest.mark.parametrize("values", [[None, None, 0, 1], [5, 5, None, 2, 6], [1e18, 1e18, 2e18]])
def test_notified_progress_always_increases_and_follows_the_server(values):
    previous = None
    for value in values:
        reported = None if value is None else Progress(progress=value)
        current = compute_next_progress(previous, reported)
        assert previous is None or current.progress > previous.progress
        previous = current
    assert previous.progress == values[-1]


@pytest.mark.parametrize(("meta", "expected_count"), [(None, 0), ({"progress_token": 0}, 1)])
def test_progress_is_fetched_only_on_request_and_an_outage_is_tolerated(meta, expected_count):
    context = SimpleNamespace(meta=meta, session=AsyncMock())
    toolbox = SimpleNamespace(get_progress=AsyncMock(side_effect=Unavailable("down")))
    asyncio.run(ProgressRelay(context, toolbox).send_progress("a-1"))
    assert toolbox.get_progress.await_count == expected_count
    assert context.session.report_progress.await_count == expected_count
