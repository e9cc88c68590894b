"""Makes purges yield to kill switches. A purge can wait, since the gate refuses its work anyway."""

import time
from collections import deque

# Two kill switches within this time make a third likely.
_SERIES_WINDOW_S = 2
# During a series, purges take a tenth of the time.
_PAUSE_TO_WORK_RATIO = 9
_MAX_CONCURRENT_PURGES = 4


class PurgeThrottle:
    """While kill switches arrive in a series, lets one purge run at a time, and pauses after it."""

    def __init__(self) -> None:
        self._kill_times: deque[float] = deque(maxlen=2)
        self._paused_until = 0.0

    def record_kill_switch(self) -> None:
        """Record that the fence has just passed a new tombstone."""
        self._kill_times.append(time.monotonic())

    def record_purge(self, duration_s: float) -> None:
        """Record that one pass of a purge has just ended."""
        pause_s = min(duration_s * _PAUSE_TO_WORK_RATIO, _SERIES_WINDOW_S)
        self._paused_until = time.monotonic() + pause_s

    def get_max_concurrency(self) -> int:
        """Return how many purges may run now."""
        current_time = time.monotonic()
        recent_count = sum(current_time - at < _SERIES_WINDOW_S for at in self._kill_times)
        if recent_count <= 1:
            return _MAX_CONCURRENT_PURGES
        return 1 if current_time >= self._paused_until else 0
