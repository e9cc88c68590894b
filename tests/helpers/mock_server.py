"""An HTTP server that records requests and returns scripted responses."""

import inspect
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web

from remit_examples.systems.base import Backend


@dataclass
class RecordedRequest:
    """One request that the mock server received. `target` is the raw path with its query."""

    method: str
    path: str
    target: str
    query: dict[str, str]
    headers: Mapping[str, str]
    body: bytes
    received_at: float
    raw: web.Request


class MockHttpServer(Backend):
    """Record every request, and respond with the entry of `responses` for its path.

    An entry is a body, a tuple `(status, body)` or `(status, body, headers)`, or a function of
    the request that returns one of these. A body that is not bytes is sent as JSON.
    """

    def __init__(self, responses=None):
        super().__init__(allow_anonymous=True)
        self.requests = []
        self.responses = responses or {}

    def list_routes(self):
        """Route every method and path to one handler."""
        return [web.route("*", "/{path:.*}", self._handle_request)]

    def get_requests(self, path):
        """Return the requests received for `path`, oldest first."""
        return [request for request in self.requests if request.path == path]

    async def _handle_request(self, raw):
        request = RecordedRequest(
            method=raw.method,
            path=raw.path,
            target=raw.raw_path,
            query=dict(raw.query),
            headers=raw.headers,
            body=await raw.read(),
            received_at=time.time(),
            raw=raw,
        )
        self.requests.append(request)
        response = self.responses.get(raw.path, {})
        if callable(response):
            response = response(request)
        if inspect.isawaitable(response):
            response = await response
        if not isinstance(response, tuple):
            response = (200, response)
        return _build_response(*response)


def _build_response(status, body, headers=None):
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
    return web.Response(status=status, body=body, headers=headers)


def respond_in_sequence(*responses):
    """Return a handler that gives `responses` in order, and then repeats the last one."""
    remaining = list(responses)
    return lambda _request: remaining.pop(0) if len(remaining) > 1 else remaining[0]
