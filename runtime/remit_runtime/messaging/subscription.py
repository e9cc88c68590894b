"""Declares what a service consumes, and what FastStream injects into its handlers."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from aiokafka import ConsumerRecord
from fast_depends.library import CustomField
from faststream import Context

from remit_contracts.events import EventPayload, SignedEvent, parse_event
from remit_contracts.events.envelope import EventParser
from remit_contracts.topics import Topic
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.messaging.topic_ids import TopicIds

Handler = Callable[..., Awaitable[None]]

EVENTS_KEY = "events"
RECORDS_KEY = "records"
UNIT_OF_WORK_KEY = "unit_of_work"
TOPIC_IDS_KEY = "topic_ids"
COMPONENT_KEY_PREFIX = "component_"


class _ContextField(CustomField):
    """FastStream's `Context`, resolved on the event loop.

    The original's `use` is synchronous, so FastDepends would run it in a worker thread, once for
    each parameter of each batch.
    """

    def __init__(self, key: str) -> None:
        super().__init__(cast=False)
        self._key = key

    async def use(self, /, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        return dict(Context(self._key).set_param_name(self.param_name).use(**kwargs))


# The batch's authentic events that the inbox has not seen before.
EventsDep = Annotated[list[SignedEvent[Any]], _ContextField(EVENTS_KEY)]
# The transaction that also records those events in the inbox.
UnitOfWorkDep = Annotated[UnitOfWork, _ContextField(UNIT_OF_WORK_KEY)]
# The batch's records as Kafka delivered them, for a subscription that is not sealed.
RecordsDep = Annotated[tuple[ConsumerRecord, ...], _ContextField(RECORDS_KEY)]
# The ids of the topics that the batch was read from. It is empty for a dead letter.
TopicIdsDep = Annotated[TopicIds, _ContextField(TOPIC_IDS_KEY)]


def inject(component_type: type) -> Any:
    """Mark a handler's parameter as the service's component of `component_type`."""
    return _ContextField(COMPONENT_KEY_PREFIX + component_type.__name__)


def select_events[Payload: EventPayload](
    events: Iterable[SignedEvent[Any]], payload_type: type[Payload]
) -> list[SignedEvent[Payload]]:
    """Return those of `events` whose payload is a `payload_type`, in their order."""
    return [event for event in events if isinstance(event.data, payload_type)]


@dataclass(frozen=True)
class Subscription:
    """One consumer group and its batch handler.

    Attributes:
        is_sealed: The records are events that services sealed. They are verified and deduplicated,
            and the handler runs in a transaction. Otherwise it may see a record more than once.
        is_fenced: The handler runs after the barrier, and its transaction holds the fence lock.
        linger_s: Under load, wait up to this long to fill a batch.
        always_linger: Wait at any load and take larger batches, because nobody waits for this
            handler.
        deferrable_type: A type of event that is not urgent. A batch of only such events waits a
            moment for the next record, so that it does not delay that one.
        parser: Parses each sealed event. `summarize_event` is cheaper than the default.
    """

    group_id: str
    topics: tuple[Topic, ...]
    handler: Handler
    is_sealed: bool = True
    is_fenced: bool = False
    linger_s: float = 0
    always_linger: bool = False
    deferrable_type: type[EventPayload] | None = None
    parser: EventParser = parse_event

    @property
    def topic_names(self) -> list[str]:
        """The names of the subscribed topics."""
        return [topic.name for topic in self.topics]


def subscribe(
    *topics: Topic,
    group_id: str,
    is_sealed: bool = True,
    is_fenced: bool = False,
    linger_s: float = 0,
    always_linger: bool = False,
    deferrable_type: type[EventPayload] | None = None,
    parser: EventParser = parse_event,
) -> Callable[[Handler], Subscription]:
    """Declare a FastStream handler. `Subscription` describes the options.

    The declaration is bound to a broker when its consumer starts, because a failed consumer is
    replaced together with its broker.
    """

    def create_subscription(handler: Handler) -> Subscription:
        return Subscription(
            group_id,
            topics,
            handler,
            is_sealed,
            is_fenced,
            linger_s,
            always_linger,
            deferrable_type,
            parser,
        )

    return create_subscription
