"""How the SDK's worker runs handlers, without Kafka."""

import asyncio
import threading
import time
from types import SimpleNamespace

import remit


def make_worker(handler, **options):
    """Return a worker that never connects, with `handler` for the tool `pack`."""
    kafka = remit.KafkaSettings(kafka="127.0.0.1:1")
    worker = remit.Worker(
        "depot",
        remit.SigningKey(),
        tenant="acme",
        kafka=kafka,
        endpoints=remit.Endpoints({}),
        **options,
    )
    worker.tool("pack")(handler)
    return worker


def make_effect(deadline):
    """Return an effect of the tool `pack` that must start by `deadline`."""
    return remit.Effect(
        action="0" * 32, attempt=1, tool="pack", params={}, deadline=float(deadline), permit=""
    )


def run_handlers(worker, effects):
    """Handle `effects` concurrently, and return the outcome of each."""

    async def run_all():
        return [
            report["outcome"] for report in await asyncio.gather(*map(worker._run_handler, effects))
        ]

    return asyncio.run(run_all())


def test_a_handler_that_waited_for_a_thread_does_not_start_after_its_deadline(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    started_effects = []

    def handle(effect):
        started_effects.append(effect)
        clock.now += 10

    monkeypatch.setattr("remit.effects.time", SimpleNamespace(time=lambda: clock.now))
    outcomes = run_handlers(make_worker(handle, max_concurrency=1), [make_effect(105)] * 3)
    assert outcomes == ["succeeded", "not_applied", "not_applied"]
    assert len(started_effects) == 1


def test_every_redeemed_command_has_a_thread():
    barrier = threading.Barrier(64)
    worker = make_worker(lambda _: barrier.wait(30))
    outcomes = run_handlers(worker, [make_effect(time.time() + 60)] * 64)
    assert outcomes == ["succeeded"] * 64


def test_a_coroutine_that_a_plain_function_returns_is_awaited():
    async def refuse():
        raise remit.Failed

    outcomes = run_handlers(make_worker(lambda _: refuse()), [make_effect(time.time() + 60)])
    assert outcomes == ["failed"]
