"""The tracer reports an OTLP protocol that it does not send."""

import pytest
from structlog.testing import capture_logs

from remit_evidence.tracing import Tracer

GENERAL_VARIABLE = "OTEL_EXPORTER_OTLP_PROTOCOL"
TRACES_VARIABLE = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"


@pytest.mark.parametrize(
    ("general_protocol", "traces_protocol", "expected_variables"),
    [
        ("", "", []),
        ("http/protobuf", "", []),
        ("grpc", "http/protobuf", []),
        ("grpc", "", [GENERAL_VARIABLE]),
        ("http/protobuf", "http/json", [TRACES_VARIABLE]),
    ],
)
def test_an_unsupported_protocol_is_logged(
    monkeypatch, mock_server, general_protocol, traces_protocol, expected_variables
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", mock_server.url)
    monkeypatch.setenv(GENERAL_VARIABLE, general_protocol)
    monkeypatch.setenv(TRACES_VARIABLE, traces_protocol)
    with capture_logs() as entries:
        Tracer()
    assert [entry["event"].split()[0] for entry in entries] == expected_variables
