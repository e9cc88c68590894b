"""Bounds the bytes of the jobs that one scheduler runs at once."""

from collections import Counter

from remit_contracts import limits
from remit_runtime.jobs.job import FairnessKey


class JobMemoryBudget:
    """Lets a fairness key use at most as many bytes as are still free.

    One key alone thus gets half of `RUNNING_JOBS_BYTES`, and a slow system leaves room for others.
    """

    def __init__(self) -> None:
        self.free_bytes = limits.RUNNING_JOBS_BYTES
        self._used_bytes: Counter[FairnessKey] = Counter()

    def copy(self) -> JobMemoryBudget:
        """Return a copy, in which to count jobs that have not started yet."""
        budget = JobMemoryBudget()
        budget.free_bytes = self.free_bytes
        budget._used_bytes = self._used_bytes.copy()
        return budget

    def get_share(self, key: FairnessKey) -> int:
        """Return how many more bytes `key` may take. Unless it is 0, any one job may start."""
        return max(0, (self.free_bytes - self._used_bytes[key]) // 2)

    def add_bytes(self, key: FairnessKey, size_bytes: int) -> None:
        """Count a job that starts or, with a negative `size_bytes`, one that ends."""
        self.free_bytes -= size_bytes
        self._used_bytes[key] += size_bytes
        if not self._used_bytes[key]:
            del self._used_bytes[key]
