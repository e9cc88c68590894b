"""The CloudEvents envelope, and the verification of sealed events."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Union

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError, create_model
from pydantic_core import to_json

from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.keys import Trust
from remit_contracts.seal import check_seal
from remit_contracts.topics import Topic
from remit_contracts.types import Id, Model, TenantName, format_first_error

# Every subclass of `EventPayload` that defines `TYPE` is registered here.
PAYLOAD_CLASSES_BY_TYPE: dict[str, type[EventPayload]] = {}

# A `traceparent` has the form `00-<trace id>-<span id>-<flags>`.
_TRACE_ID_SLICE = slice(3, 35)
_SPAN_ID_HEX_DIGITS = 16


def get_trace_id(traceparent: str) -> str:
    """Return the trace id in a W3C `traceparent` value."""
    return traceparent[_TRACE_ID_SLICE]


class EventPayload(Model):
    """The payload of one type of event. `digests` binds the event's disclosures, by name."""

    TYPE: ClassVar[str]
    TOPIC: ClassVar[Topic]

    digests: dict[str, str] = Field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "TYPE" in vars(cls):
            PAYLOAD_CLASSES_BY_TYPE[cls.TYPE] = cls


class Event[D: EventPayload](Model):
    """A CloudEvents 1.0 envelope with its payload in `data`."""

    specversion: Literal["1.0"]
    id: Id
    source: str
    type: str
    time: AwareDatetime
    schemaversion: Literal[1]
    tenant: TenantName
    partitionkey: str
    traceparent: str
    data: D

    @property
    def trace_id(self) -> str:
        """The W3C trace id: the 32 hex digits after the version prefix of `traceparent`."""
        return get_trace_id(self.traceparent)

    @property
    def service(self) -> str:
        """The name of the service that wrote the event: the last segment of `source`."""
        return self.source.rpartition("/")[2]


@dataclass(slots=True)
class SignedEvent[D: EventPayload]:
    """A parsed event with its sealed bytes, its seal and its disclosures."""

    event: Event[D]
    raw: bytes
    seal: str
    values: Disclosures

    @property
    def data(self) -> D:
        """The event's payload."""
        return self.event.data


def encode_event(
    data: EventPayload, *, id: str, service: str, time: datetime, tenant: str, key: str, trace: str
) -> bytes:
    """Serialize `data` in an envelope, with `key` as the partition key.

    `trace` is a W3C trace id. The event is a span of that trace, and its span id is the second half
    of `id`.
    """
    envelope = {
        "specversion": "1.0",
        "id": id,
        "source": f"/remit/{service}",
        "type": data.TYPE,
        "time": time,
        "schemaversion": 1,
        "tenant": tenant,
        "partitionkey": key,
        "traceparent": f"00-{trace}-{id[_SPAN_ID_HEX_DIGITS:]}-01",
        "data": data,
    }
    return to_json(envelope, exclude_none=True)


def build_type_marker(payload_class: type[EventPayload]) -> bytes:
    """Return the bytes with which `encode_event` writes the type of `payload_class`."""
    return f'"type":"{payload_class.TYPE}"'.encode()


@cache
def get_event_model(payload_class: type[EventPayload]) -> type[Event[Any]]:
    """Return the `Event` subclass whose `type` and `data` are those of `payload_class`."""
    type_literal: Any = Literal[payload_class.TYPE]
    return create_model(
        f"{payload_class.__name__}Event",
        __base__=Event,
        __doc__=payload_class.__doc__,
        type=type_literal,
        data=payload_class,
    )


@cache
def _get_event_adapter() -> TypeAdapter[Event[Any]]:
    models: Any = tuple(
        get_event_model(payload_class) for payload_class in PAYLOAD_CLASSES_BY_TYPE.values()
    )
    return TypeAdapter(Annotated[Union[models], Field(discriminator="type")])  # noqa: UP007


def parse_event(raw: bytes | str) -> Event[Any]:
    """Parse an event of any registered type, without verifying it.

    Raise `RefusalError` if it is malformed.
    """
    try:
        return _get_event_adapter().validate_json(raw)
    except ValidationError as error:
        raise RefusalError(ErrorCode.MALFORMED, format_first_error(error)) from None


EventParser = Callable[[bytes], Event[Any]]


def get_event_topic(event: Event[Any]) -> Topic:
    """Return the topic to which the type of `event` belongs."""
    return PAYLOAD_CLASSES_BY_TYPE[event.type].TOPIC


def verify_event(
    raw: bytes,
    seal: str,
    trust: Trust,
    arrived_ms: int | None = None,
    parser: EventParser = parse_event,
) -> Event[Any]:
    """Parse an event, and verify that the service it names sealed it and may write its type.

    `arrived_ms` is the broker's timestamp of a Kafka record, and is compared with the time from
    which a compromised key is refused. Without it, the event is verified as evidence, by its own
    `time`. Raise `RefusalError` if a check fails.
    """
    key = trust.by_id.get(check_seal(raw, seal))
    if key is None:
        raise RefusalError(ErrorCode.KEY_UNKNOWN, "sealed by a key that is not in the trust file")
    event = parser(raw)
    if key.service not in get_event_topic(event).writers or event.source != f"/remit/{key.service}":
        raise RefusalError(ErrorCode.KEY_UNKNOWN, f"{key.service} may not seal this {event.type}")
    if arrived_ms is None:
        trust.check_not_compromised(key.x, event.time)
    elif key.compromised and not key.is_accepted(datetime.fromtimestamp(arrived_ms / 1000, UTC)):
        raise RefusalError(ErrorCode.KEY_UNKNOWN, "sealed by a key that is compromised")
    return event


def verify_record(
    raw: bytes,
    seal: str,
    values: bytes,
    trust: Trust,
    arrived_ms: int,
    parser: EventParser = parse_event,
) -> SignedEvent[Any]:
    """Verify a Kafka record's event and its serialized disclosures, or raise `RefusalError`."""
    event = verify_event(raw, seal, trust, arrived_ms, parser)
    return SignedEvent(event, raw, seal, Disclosures.verify_packed(values, event.data.digests))
