"""These tests restore, rotate and overload, so they share a stack that no other test uses."""

import pytest

from remit_stack.stack import Stack
from tests.helpers.logs import list_logged_bugs
from tests.helpers.mock_server import MockHttpServer


@pytest.fixture(scope="package")
def collector():
    """A mock OpenTelemetry collector that receives the stack's traces."""
    server = MockHttpServer()
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="package")
def stack(collector):
    """A stack for this package only, with tracing. No service may log a bug."""
    tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "200"}
    with Stack.temporary(variables=tracing) as traced_stack:
        yield traced_stack
        assert list_logged_bugs(traced_stack) == []
