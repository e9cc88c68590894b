"""Relays an MCP server's progress to the client that made the call."""

import asyncio
import math
import sys
from contextlib import suppress
from typing import Any

from mcp.server.context import ServerRequestContext

from remit import RemitError, Toolbox
from remit_contracts.api_schemas import Progress

# An executor that cannot be reached must not hold back the call's result.
_FETCH_TIMEOUT_S = 1
_MIN_INCREMENT = 1e-6


def compute_next_progress(previous: Progress | None, reported: Progress | None) -> Progress:
    """Return the notification that follows `previous`, given the server's latest report.

    Clients extend their timeouts on each notification, so one is due even if the server reported
    nothing new. MCP requires `progress` to increase, so it then grows by a negligible amount.
    """
    progress = reported or previous or Progress(progress=0, message="The call is under way.")
    if previous is None or progress.progress > previous.progress:
        return progress
    value = max(
        previous.progress + _MIN_INCREMENT, math.nextafter(previous.progress, sys.float_info.max)
    )
    return progress.model_copy(update={"progress": value})


class ProgressRelay:
    """Sends the progress notifications of one request, if its client asked for them."""

    def __init__(self, context: ServerRequestContext[Any], toolbox: Toolbox) -> None:
        self._context = context
        self._toolbox = toolbox
        self._previous: Progress | None = None

    async def send_progress(self, action_id: str) -> None:
        """Fetch the action's progress, and send one notification."""
        if (self._context.meta or {}).get("progress_token") is None:
            return
        reported = None
        with suppress(RemitError, OSError):
            async with asyncio.timeout(_FETCH_TIMEOUT_S):
                reported = await self._toolbox.get_progress(action_id)
        progress = compute_next_progress(self._previous, reported)
        self._previous = progress
        await self._context.session.report_progress(
            progress.progress, progress.total, progress.message
        )
