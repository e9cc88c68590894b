"""Asks Kafka for the ids of topics (KIP-516), which aiokafka's own metadata request omits.

A topic that is deleted and created again, or mirrored, keeps its name and gets a new id.
"""

from collections.abc import Iterable
from typing import Any, NewType

from aiokafka import AIOKafkaClient
from aiokafka.errors import (
    NodeNotReadyError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol import api, types

# The id of each topic, by its name.
TopicIds = NewType("TopicIds", dict[str, str])

_TEXT = types.CompactString("utf-8")
_NODE_IDS = types.CompactArray(types.Int32)
_UUID = (("id_high", types.Int64), ("id_low", types.Int64))
_UINT64_MASK = 2**64 - 1
_MISSING_TOPIC_CODES = (UnknownTopicOrPartitionError.errno, TopicAuthorizationFailedError.errno)

_BROKERS = types.CompactArray(
    ("node_id", types.Int32),
    ("host", _TEXT),
    ("port", types.Int32),
    ("rack", _TEXT),
    tagged_fields=(),
)
_PARTITIONS = types.CompactArray(
    ("error_code", types.Int16),
    ("index", types.Int32),
    ("leader_id", types.Int32),
    ("leader_epoch", types.Int32),
    ("replicas", _NODE_IDS),
    ("in_sync_replicas", _NODE_IDS),
    ("offline_replicas", _NODE_IDS),
    tagged_fields=(),
)
_TOPICS = types.CompactArray(
    ("error_code", types.Int16),
    ("name", _TEXT),
    *_UUID,
    ("is_internal", types.Boolean),
    ("partitions", _PARTITIONS),
    ("authorized_operations", types.Int32),
    tagged_fields=(),
)


class _MetadataResponse(api.Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 12
    SCHEMA = types.Schema(
        ("throttle_time_ms", types.Int32),
        ("brokers", _BROKERS),
        ("cluster_id", _TEXT),
        ("controller_id", types.Int32),
        ("topics", _TOPICS),
        tagged_fields=(),
    )


class _MetadataRequestStruct(api.RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 12
    RESPONSE_TYPE = _MetadataResponse
    SCHEMA = types.Schema(
        ("topics", types.CompactArray(*_UUID, ("name", _TEXT), tagged_fields=())),
        ("allow_auto_topic_creation", types.Boolean),
        ("include_authorized_operations", types.Boolean),
        tagged_fields=(),
    )


class _MetadataRequest(api.Request[_MetadataRequestStruct]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topic_names: Iterable[str]) -> None:
        self._topics = [(0, 0, name) for name in topic_names]

    def build(self, request_struct_class: type[_MetadataRequestStruct]) -> _MetadataRequestStruct:
        return request_struct_class(
            topics=self._topics,
            allow_auto_topic_creation=False,
            include_authorized_operations=False,
        )


async def fetch_topic_ids(client: AIOKafkaClient, topic_names: Iterable[str]) -> TopicIds:
    """Return the ids of those `topic_names` that exist and that the client's user may see."""
    node_id = client.get_random_node()
    if node_id is None:
        raise NodeNotReadyError("no broker is known")
    response: Any = await client.send(node_id, _MetadataRequest(topic_names))
    topic_ids = TopicIds({})
    for error_code, name, id_high, id_low, *_ in response.topics:
        if error_code in _MISSING_TOPIC_CODES:
            continue
        if error_code:
            raise for_code(error_code)(name)
        topic_ids[name] = f"{id_high & _UINT64_MASK:016x}{id_low & _UINT64_MASK:016x}"
    return topic_ids
