"""Wait for a condition instead of for a fixed time."""

import inspect
import textwrap
import time

POLL_INTERVAL_S = 0.03


def wait_until(condition, timeout_s=30):
    """Call `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if value:
            return value
        if time.monotonic() >= deadline:
            raise AssertionError(
                f"the condition was still false after {timeout_s} s\n"
                f"last value: {value!r}\n"
                f"condition: {_get_source(condition)}"
            )
        time.sleep(POLL_INTERVAL_S)


def _get_source(function):
    try:
        return textwrap.dedent(inspect.getsource(function)).strip()
    except OSError, TypeError:
        return repr(function)
