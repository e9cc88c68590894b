"""Runs one service as a process: its HTTP API, its consumers and its background loops."""

import asyncio
import contextlib
import gc
import resource
import signal
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

import uvicorn
import uvloop
from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from remit_contracts.api_schemas import ErrorResponse
from remit_contracts.error_codes import RefusalError
from remit_runtime.api.errors import UnexpectedErrorMiddleware, format_error_response, handle_error
from remit_runtime.api.http_protocol import create_server_config
from remit_runtime.api.operations import asyncapi_router, probes_router
from remit_runtime.definition import Application, ServiceDefinition
from remit_runtime.lifecycle import ServiceLifecycle
from remit_runtime.log_config import configure_logs, log
from remit_runtime.resources import ServiceResources, create_resources
from remit_runtime.settings import Settings

# Each waiting request holds a socket.
_OPEN_FILE_LIMIT = 65_536
_GC_THRESHOLDS = (100_000, 10, 10)


def create_http_app(
    routers: Iterable[APIRouter],
    resources: ServiceResources,
    application: Application,
    lifecycle: ServiceLifecycle,
) -> FastAPI:
    """Return an app that serves `routers`, with the error handling that all services share."""
    handled_errors = (RefusalError, RequestValidationError, HTTPException)
    app = FastAPI(
        title=f"Remit {resources.service_name}",
        version=version("remit"),
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": ErrorResponse}, "5XX": {"model": ErrorResponse}},
        exception_handlers=dict.fromkeys(handled_errors, handle_error),
    )
    components = [*vars(resources).values(), *application.components, lifecycle]
    app.state.resources = resources
    app.state.components_by_type = {
        base_type: component for component in components for base_type in type(component).__mro__
    }
    app.state.format_error = application.format_error or format_error_response
    app.add_middleware(UnexpectedErrorMiddleware)
    for router in routers:
        app.include_router(router)
    return app


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals alone. Uvicorn would raise one again before the service had drained."""
        yield


def _create_server(app: FastAPI, host: str, port: int, tls_options: dict[str, Any]) -> _Server:
    config = create_server_config(
        app,
        host,
        port,
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=1,
        backlog=4096,
        **tls_options,
    )
    return _Server(config)


async def _serve_until_stopped(
    definition: ServiceDefinition, settings: Settings, local_key: str | None
) -> None:
    resources = create_resources(definition.name, settings, local_key, definition.plan_cache_mode)
    application = definition.create_application(resources)
    lifecycle = ServiceLifecycle(resources, application)
    routers = [*application.routers, probes_router, asyncapi_router]
    app = create_http_app(routers, resources, application, lifecycle)
    servers = [_create_server(app, settings.host, settings.port, settings.build_server_options())]
    if settings.health_port:
        probes_app = create_http_app([probes_router], resources, application, lifecycle)
        servers.append(_create_server(probes_app, settings.host, settings.health_port, {}))

    def stop_servers(*_: object) -> None:
        for server in servers:
            server.should_exit = True

    # What has been loaded lives until the process ends, and a batch's garbage has few cycles.
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    async with lifecycle.run():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, stop_servers)
        log.info("serving", host=settings.host, port=settings.port)
        await asyncio.gather(*(server.serve() for server in servers))


def _raise_open_file_limit() -> None:
    with contextlib.suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        soft_limit = hard_limit if 0 < hard_limit < _OPEN_FILE_LIMIT else _OPEN_FILE_LIMIT
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


def serve(definition: ServiceDefinition, settings: Settings, local_key: str | None = None) -> None:
    """Run a service until SIGINT or SIGTERM.

    `local_key` turns on the development sign-in. Only the local stack passes it; no setting can.
    """
    configure_logs(definition.name)
    _raise_open_file_limit()
    uvloop.run(_serve_until_stopped(definition, settings, local_key))
