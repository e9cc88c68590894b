"""Exports each step of an action as an OpenTelemetry span of the service that took the step.

Every service's events reach this one, so a single exporter produces the whole trace at no cost to
the other services.
"""

import os

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags

from remit_contracts.canonical_json import decode_base64url, parse_json
from remit_contracts.events.summaries import SignedStep
from remit_contracts.types import SERVICES
from remit_runtime.log_config import log

_RESOURCES: dict[str, Resource] = {
    name: Resource({"service.name": f"remit-{name}"}) for name in SERVICES
}
_SCOPE = InstrumentationScope("remit")
_SPAN_ID_HEX_DIGITS = 16
_NANOSECONDS_PER_SECOND = 1e9
_PROTOCOL = "http/protobuf"
# The first that is set applies.
_PROTOCOL_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")


def _create_span_context(trace_id: str, span_id: str, *, is_remote: bool = False) -> SpanContext:
    return SpanContext(
        int(trace_id, 16),
        int(span_id, 16),
        is_remote=is_remote,
        trace_flags=TraceFlags(TraceFlags.SAMPLED),
    )


def _find_agent_span(record: SignedStep, trace_id: str) -> SpanContext | None:
    """Return the span in the trace `trace_id` that the intent of a first step names, if any."""
    compact_intent = record.values.get("intent")
    if compact_intent is None:
        return None
    # The intent service has verified the signature and the claims, and its seal covers them.
    _header, payload, _signature = compact_intent.split(".")
    traceparent = parse_json(decode_base64url(payload)).get("traceparent")
    if traceparent is None:
        return None
    _version, agent_trace_id, span_id, _flags = traceparent.split("-")
    context = _create_span_context(agent_trace_id, span_id, is_remote=True)
    return context if context.is_valid and agent_trace_id == trace_id else None


def _create_span(record: SignedStep) -> ReadableSpan:
    """Return a step's span. The first step is the parent of the rest and of the system's spans."""
    event = record.event
    step = event.data
    _version, trace_id, span_id, _flags = event.traceparent.split("-")
    root_context = _create_span_context(trace_id, step.action[:_SPAN_ID_HEX_DIGITS])
    is_root = step.step == 1
    attributes = {
        "remit.tenant": event.tenant,
        "remit.action": step.action,
        "remit.state": step.state,
        "remit.code": step.reason.code.value if step.reason else "",
    }
    time_ns = int(event.time.timestamp() * _NANOSECONDS_PER_SECOND)
    return ReadableSpan(
        event.type,
        context=root_context if is_root else _create_span_context(trace_id, span_id),
        parent=_find_agent_span(record, trace_id) if is_root else root_context,
        resource=_RESOURCES[event.source.removeprefix("/remit/")],
        attributes={name: value for name, value in attributes.items() if value},
        start_time=time_ns,
        end_time=time_ns,
        instrumentation_scope=_SCOPE,
    )


def _warn_of_unsupported_protocol() -> None:
    """Log a requested protocol that the exporter ignores. Tracing must not stop the service."""
    variable = next((name for name in _PROTOCOL_VARIABLES if os.environ.get(name)), None)
    if variable and os.environ[variable].lower() != _PROTOCOL:
        log.warning(
            f"{variable} is ignored: traces are sent as {_PROTOCOL}, so the endpoint must be "
            "the collector's OTLP/HTTP port, usually 4318"
        )


class Tracer:
    """Exports spans. The standard `OTEL_*` variables set its endpoint and its batching."""

    def __init__(self) -> None:
        _warn_of_unsupported_protocol()
        self._processor = BatchSpanProcessor(OTLPSpanExporter())

    def export_spans(self, steps: list[SignedStep]) -> None:
        """Queue a span for each of `steps`."""
        for step in steps:
            self._processor.on_end(_create_span(step))
