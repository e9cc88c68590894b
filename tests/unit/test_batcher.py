"""How `Batcher` forms batches."""

import asyncio

from remit_contracts import limits
from remit_runtime.batching import Batcher


def submit_all(items, **options):
    """Return the batches that succeeded, and each item's result. A negative item fails a batch."""
    batches = []

    async def handle_batch(batch):
        if min(batch) < 0:
            raise ValueError("the batch has a negative item")
        batches.append(batch)
        return batch

    async def submit():
        batcher = Batcher(handle_batch, **options)
        return await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)

    return batches, asyncio.run(submit())


def test_a_batch_is_bounded_in_bytes_and_a_larger_item_runs_alone():
    half = limits.BATCH_BYTES // 2
    sizes = [half, half, 1, 3 * half, 2, 3]
    batches, results = submit_all(sizes, get_size_bytes=lambda size: size)
    assert batches == [[half, half], [1], [3 * half], [2, 3]]
    assert results == sizes


def test_a_bad_item_fails_alone_and_the_others_keep_their_order():
    batches, results = submit_all([1, 2, -3, 4])
    assert batches == [[1, 2], [4]]
    assert [type(result) for result in results] == [int, int, ValueError, int]
