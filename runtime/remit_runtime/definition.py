"""What a service tells the runtime. Each service's `app.py` holds one `ServiceDefinition`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter

from remit_contracts.types import ServiceName
from remit_runtime.api.errors import ErrorFormatter
from remit_runtime.background import BackgroundLoop
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import PlanCacheMode
from remit_runtime.messaging.consumer_group import ConsumerGroup
from remit_runtime.recovery.restore_detector import RecoveryHandler
from remit_runtime.resources import ServiceResources

# Deletes the rows that expired before the given time, past which no copy of a value may be kept.
RetentionRule = Callable[[Connection, datetime], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class Application:
    """Everything that one service's process runs.

    Attributes:
        components: The objects that routes can ask for with `provide`.
        scope_set_columns: The columns of its own tables that refer to sets of scope keys.
        shutdown_hooks: Awaited after the HTTP server stops, and before the loops do.
        recovery: Repairs the service's tables after a database restore.
        format_error: Replaces the usual format of error responses.
    """

    routers: Sequence[APIRouter]
    components: Sequence[object]
    consumer_groups: Sequence[ConsumerGroup]
    background_loops: Sequence[BackgroundLoop] = ()
    retention_rules: Sequence[RetentionRule] = ()
    scope_set_columns: Sequence[object] = ()
    shutdown_hooks: Sequence[Callable[[], Awaitable[None]]] = ()
    recovery: RecoveryHandler | None = None
    format_error: ErrorFormatter | None = None


@dataclass(frozen=True)
class ServiceDefinition:
    """A service's name, and the function that assembles it."""

    name: ServiceName
    create_application: Callable[[ServiceResources], Application]
    plan_cache_mode: PlanCacheMode = "force_generic_plan"
