"""The API by which a person links their Slack account, and the endpoint that Slack calls."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import APIKeyHeader
from pydantic_core import from_json

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.slack import ConfirmSlackLinkRequest, SlackLinkStatus
from remit_contracts.types import Json, Name
from remit_policy.notifications.slack.clients import SlackClients
from remit_policy.notifications.slack.interactions import SlackInteractionHandler
from remit_policy.notifications.slack.links import SlackLinkService
from remit_runtime.api.dependencies import ControlDep, provide
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import CallerDep

router = APIRouter(route_class=StrictRoute)

_LINK_PATH = f"{TENANT_PATH}/slack/link"
_signature_scheme = APIKeyHeader(
    name="X-Slack-Signature",
    scheme_name="slack",
    description="Slack's signature of the timestamp and the body.",
    auto_error=False,
)
_LinksDep = Annotated[SlackLinkService, provide(SlackLinkService)]


async def _require_role(caller: CallerDep) -> None:
    caller.require_role()


_ROLE_HOLDER = Depends(_require_role)


async def _refresh_groups(tenant: Name, caller: CallerDep, links: _LinksDep) -> None:
    await links.refresh_groups(tenant, caller.identity)


def add_group_refresh(*routers: APIRouter) -> APIRouter:
    """Return `routers` as one, whose calls copy the caller's current groups to their link."""
    refreshing_router = APIRouter(dependencies=[Depends(_refresh_groups)])
    for included_router in routers:
        refreshing_router.include_router(included_router)
    return refreshing_router


@router.get(_LINK_PATH, dependencies=[_ROLE_HOLDER, Depends(_refresh_groups)])
async def get_slack_link(tenant: Name, caller: CallerDep, links: _LinksDep) -> SlackLinkStatus:
    """Return the caller's Slack account, or their link in progress."""
    return await links.get_status(tenant, caller.identity)


@router.post(f"{_LINK_PATH}/start", dependencies=[_ROLE_HOLDER])
async def start_slack_link(tenant: Name, caller: CallerDep, links: _LinksDep) -> SlackLinkStatus:
    """Give the caller the code that they must send from Slack within ten minutes."""
    await links.start_link(tenant, caller.identity)
    return await links.get_status(tenant, caller.identity)


@router.post(f"{_LINK_PATH}/confirm", dependencies=[_ROLE_HOLDER])
async def confirm_slack_link(
    tenant: Name, body: ConfirmSlackLinkRequest, caller: CallerDep, links: _LinksDep
) -> SlackLinkStatus:
    """Link the Slack account that sent the caller's code."""
    await links.confirm_link(tenant, caller.identity, body.confirmation_code)
    return await links.get_status(tenant, caller.identity)


@router.post(f"{_LINK_PATH}/remove", dependencies=[_ROLE_HOLDER])
async def remove_slack_link(tenant: Name, caller: CallerDep, links: _LinksDep) -> SlackLinkStatus:
    """Unlink the caller's Slack account, or cancel their link in progress."""
    await links.unlink_person(tenant, caller.identity.key)
    return await links.get_status(tenant, caller.identity)


def _parse_form(body: bytes) -> Json:
    """Return the fields of a slash command, or the JSON in an interaction's `payload`."""
    try:
        fields = dict(parse_qsl(body.decode()))
        return from_json(fields["payload"]) if "payload" in fields else fields
    except ValueError:
        raise RefusalError(ErrorCode.MALFORMED, "`payload` is not JSON") from None


@router.post(f"{TENANT_PATH}/slack/events")
async def receive_slack_payload(
    tenant: Name,
    request: Request,
    control: ControlDep,
    clients: Annotated[SlackClients, provide(SlackClients)],
    handler: Annotated[SlackInteractionHandler, provide(SlackInteractionHandler)],
    signature: Annotated[str | None, Depends(_signature_scheme)],
    timestamp: Annotated[str | None, Header(alias="X-Slack-Request-Timestamp")] = None,
) -> Response:
    """Handle a click, a dialog or a slash command that the tenant's Slack app has signed."""
    body = await request.body()
    # Slack checks the certificate of a slash command's URL with this, and expects the status 200.
    if b"ssl_check=1" in body.split(b"&"):
        return Response()
    if tenant not in control.state.tenants:
        await control.wait_for_barrier()
    tenant_config = control.state.tenants.get(tenant)
    settings = clients.verify_signature(
        tenant, tenant_config.config.slack if tenant_config else None, body, timestamp, signature
    )
    response_body = await handler.handle_payload(tenant, settings, _parse_form(body))
    return Response() if response_body is None else JSONResponse(response_body)
