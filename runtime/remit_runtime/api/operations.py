"""The routes that every service has for its operators: probes, metrics and its AsyncAPI page."""

from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from faststream.specification.asyncapi import get_asyncapi_html
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_runtime.api.dependencies import ControlDep, provide
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.lifecycle import ServiceLifecycle
from remit_runtime.messaging.topic_monitor import TopicMonitor

probes_router = APIRouter()
asyncapi_router = APIRouter(include_in_schema=False)

LifecycleDep = Annotated[ServiceLifecycle, provide(ServiceLifecycle)]
TopicMonitorDep = Annotated[TopicMonitor, provide(TopicMonitor)]


@probes_router.get("/healthz")
async def get_health() -> dict[str, str]:
    """Report that the process is alive."""
    return {"status": "ok"}


@probes_router.get("/readyz")
async def get_readiness(
    lifecycle: LifecycleDep, control: ControlDep, topic_monitor: TopicMonitorDep
) -> dict[str, str]:
    """Report that the topics exist, and that the control state is up to date."""
    try:
        await topic_monitor.require_ids()
        await control.wait_for_barrier()
    except DependencyUnavailableError as error:
        raise RefusalError(ErrorCode.UNAVAILABLE, str(error)) from None
    if not lifecycle.has_started:
        detail = "the service has not joined its group, or checked its database, yet"
        raise RefusalError(ErrorCode.UNAVAILABLE, detail)
    return {"status": "ready"}


@probes_router.get("/metrics", response_class=Response)
async def get_metrics() -> Response:
    """Return the Prometheus metrics."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@asyncapi_router.get("/asyncapi.json")
async def get_asyncapi_document(lifecycle: LifecycleDep) -> Response:
    """Return the topics and events that this service consumes and publishes."""
    return Response(lifecycle.asyncapi_document.to_json(), media_type="application/json")


@asyncapi_router.get("/asyncapi")
async def get_asyncapi_page(lifecycle: LifecycleDep) -> HTMLResponse:
    """Return the same document as a page. It offers no way to publish."""
    return HTMLResponse(get_asyncapi_html(lifecycle.asyncapi_document, try_it_out_path=None))
