"""The type of the clock that classes receive, so that a test can supply its own."""

from collections.abc import Callable
from datetime import datetime

Clock = Callable[[], datetime]
