import asyncio
from unittest.mock import Mock

from remit_executor import call_slots
from remit_executor.call_slots import CallSlots, SystemSlots


def test_a_systems_slots_exist_only_while_they_are_held(monkeypatch):
    monkeypatch.setattr(call_slots, "get_concurrency_limit", lambda *_: 1)
    system_slots = SystemSlots(None)
    key = Mock()

    async def hold_slot():
        async with system_slots.get_slots(key):
            assert system_slots.get_slots(key).free_count == 0

    asyncio.run(hold_slot())
    assert not system_slots._slots


def test_a_waiting_call_counts_against_the_free_slots_until_it_is_cancelled():
    async def run():
        slots = CallSlots(1)
        await slots.acquire()
        waiter = asyncio.create_task(slots.acquire())
        await asyncio.sleep(0)
        assert slots.free_count == -1

        waiter.cancel()
        await asyncio.wait([waiter])
        slots.release()
        assert slots.free_count == 1

    asyncio.run(run())


def test_waiting_for_room_ends_once_enough_slots_are_free():
    async def run():
        slots = CallSlots(3)
        for _ in range(3):
            await slots.acquire()
        assert not await slots.wait_until_free(2, timeout_s=0)

        waiter = asyncio.create_task(slots.wait_until_free(2, timeout_s=60))
        for _ in range(2):
            await asyncio.sleep(0)
            assert not waiter.done()
            slots.release()
        assert await waiter

    asyncio.run(run())
