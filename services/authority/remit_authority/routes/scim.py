"""SCIM 2.0 for users and groups, so that a deactivation takes effect without a new sign-in."""

from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic_core import to_json

from remit_authority.dependencies import ProvisioningServiceDep, ScimRepositoryDep
from remit_authority.scim import discovery
from remit_authority.scim.filters import InvalidFilterError, parse_filter
from remit_authority.scim.memberships import load_member_ids
from remit_authority.scim.resources import ResourceKind, ScimResource
from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Json, Label
from remit_runtime.api.dependencies import DatabaseDep
from remit_runtime.api.errors import format_error_response
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import LARGE_BODY, StrictRoute
from remit_runtime.auth.dependencies import require_power
from remit_runtime.db.engine import Database

router = APIRouter(route_class=StrictRoute)

ScimDocument = Annotated[dict[str, Json], Body()]
ExcludedAttributes = Annotated[str, Query(alias="excludedAttributes")]
_MEDIA_TYPE = "application/scim+json"
_SCIM_PATH_SEGMENT = "/scim/v2/"
_BASE_PATH = f"{TENANT_PATH}{_SCIM_PATH_SEGMENT}"
_COLLECTION_PATH = f"{_BASE_PATH}{{kind}}"
_RESOURCE_PATH = f"{_COLLECTION_PATH}/{{id}}"
_ERROR_SCHEMA = "urn:ietf:params:scim:api:messages:2.0:Error"
_LIST_SCHEMA = "urn:ietf:params:scim:api:messages:2.0:ListResponse"
_MAX_START_INDEX = 10**9
_SCIM_TYPES_BY_CODE = {ErrorCode.CONFLICT: "uniqueness", ErrorCode.MALFORMED: "invalidValue"}
_PROVISIONER = require_power("provision")


def _build_response(document: Json, status: int = HTTPStatus.OK) -> Response:
    return JSONResponse(document, status, media_type=_MEDIA_TYPE)


async def _load_document(
    database: Database, resource: ScimResource, excluded_attributes: str
) -> Json:
    """Return the document of `resource`, with a group's members unless they are excluded."""
    excluded_names = {name.strip() for name in excluded_attributes.lower().split(",")}
    if resource.kind == "Users" or "members" in excluded_names:
        return resource.to_document(None)
    async with database.connect() as connection:
        return resource.to_document(await load_member_ids(connection, resource.id))


async def _encode_page(page: Json, documents: AsyncIterator[Json]) -> AsyncIterator[bytes]:
    """Yield `page` with `documents` as its `Resources`, holding one group in memory at a time."""
    yield to_json(page).removesuffix(b"}") + b',"Resources":['
    separator = b""
    async for document in documents:
        yield separator + to_json(document)
        separator = b","
    yield b"]}"


def format_error(request: Request, refusal: RefusalError) -> Response:
    """Return `refusal` as in RFC 7644 section 3.12 on a SCIM path, and else in Remit's format."""
    if _SCIM_PATH_SEGMENT not in request.scope["path"]:
        return format_error_response(request, refusal)
    status = refusal.code.status
    document = {"schemas": [_ERROR_SCHEMA], "status": str(status), "detail": refusal.reason.detail}
    if isinstance(refusal, InvalidFilterError):
        document["scimType"] = "invalidFilter"
    elif refusal.code in _SCIM_TYPES_BY_CODE:
        document["scimType"] = _SCIM_TYPES_BY_CODE[refusal.code]
    return _build_response(document, status)


def _build_list_response(documents: list[Json]) -> Response:
    page = {"schemas": [_LIST_SCHEMA], "totalResults": len(documents), "Resources": documents}
    return _build_response(page)


@router.get(f"{_BASE_PATH}ServiceProviderConfig", dependencies=[_PROVISIONER])
async def get_service_provider_config() -> Response:
    """Return which optional parts of SCIM are supported."""
    return _build_response(discovery.SERVICE_PROVIDER_CONFIG)


@router.get(f"{_BASE_PATH}ResourceTypes", dependencies=[_PROVISIONER])
async def list_resource_types() -> Response:
    """List the kinds of resource."""
    return _build_list_response(discovery.list_resource_types())


@router.get(f"{_BASE_PATH}Schemas", dependencies=[_PROVISIONER])
async def list_schemas() -> Response:
    """List the attributes that are stored."""
    return _build_list_response(discovery.list_schemas())


@router.get(_COLLECTION_PATH)
async def list_resources(
    kind: ResourceKind,
    repository: ScimRepositoryDep,
    database: DatabaseDep,
    filter_text: Annotated[str, Query(alias="filter")] = "",
    start_index: Annotated[int, Query(alias="startIndex", le=_MAX_START_INDEX)] = 1,
    count: int = limits.PAGE_ROWS,
    excluded_attributes: ExcludedAttributes = "",
) -> Response:
    """List users or groups. A filter joins `<attribute> eq "<value>"` with `and`."""
    resource_filter = parse_filter(filter_text)
    start_index = max(start_index, 1)
    page_size = min(max(count, 0), limits.PAGE_ROWS)
    async with database.connect() as connection:
        total_count = await repository.count_resources(connection, kind, resource_filter)
        resources = await repository.list_resources(
            connection, kind, resource_filter, offset=start_index - 1, limit=page_size
        )
    page = {
        "schemas": [_LIST_SCHEMA],
        "totalResults": total_count,
        "startIndex": start_index,
        "itemsPerPage": len(resources),
    }
    documents = (
        await _load_document(database, resource, excluded_attributes) for resource in resources
    )
    return StreamingResponse(_encode_page(page, documents), media_type=_MEDIA_TYPE)


@router.get(_RESOURCE_PATH)
async def get_resource(
    kind: ResourceKind,
    id: Label,
    repository: ScimRepositoryDep,
    database: DatabaseDep,
    excluded_attributes: ExcludedAttributes = "",
) -> Response:
    """Return one user or group."""
    async with database.connect() as connection:
        resource = await repository.find_resource(connection, kind, id)
    if resource is None:
        raise RefusalError(ErrorCode.NOT_FOUND)
    return _build_response(await _load_document(database, resource, excluded_attributes))


@router.post(_COLLECTION_PATH, status_code=HTTPStatus.CREATED, openapi_extra=LARGE_BODY)
async def create_resource(
    request: Request,
    kind: ResourceKind,
    document: ScimDocument,
    repository: ScimRepositoryDep,
    provisioning: ProvisioningServiceDep,
) -> Response:
    """Provision a user or a group."""
    resource = await provisioning.create_resource(repository, kind, document)
    response = _build_response(resource.to_document(resource.member_ids), HTTPStatus.CREATED)
    # A relative reference is right behind any ingress, whose host and scheme are unknown here.
    response.headers["Location"] = f"{request.url.path}/{resource.id}"
    return response


@router.put(_RESOURCE_PATH, openapi_extra=LARGE_BODY)
async def replace_resource(
    kind: ResourceKind,
    id: Label,
    document: ScimDocument,
    repository: ScimRepositoryDep,
    provisioning: ProvisioningServiceDep,
) -> Response:
    """Replace a user or a group."""
    resource = await provisioning.replace_resource(repository, kind, id, document)
    return _build_response(resource.to_document(resource.member_ids))


@router.patch(_RESOURCE_PATH, openapi_extra=LARGE_BODY)
async def patch_resource(
    kind: ResourceKind,
    id: Label,
    document: ScimDocument,
    repository: ScimRepositoryDep,
    provisioning: ProvisioningServiceDep,
    database: DatabaseDep,
    attributes: str = "",
) -> Response:
    """Change attributes of a user or a group.

    For a group the response is 204, unless `attributes` is given (RFC 7644 section 3.5.2).
    """
    resource = await provisioning.patch_resource(repository, kind, id, document)
    if kind == "Groups" and not attributes:
        return Response(status_code=HTTPStatus.NO_CONTENT)
    excluded_attributes = "" if "members" in attributes.lower() else "members"
    return _build_response(await _load_document(database, resource, excluded_attributes))


@router.delete(_RESOURCE_PATH, status_code=HTTPStatus.NO_CONTENT)
async def delete_resource(
    kind: ResourceKind,
    id: Label,
    repository: ScimRepositoryDep,
    provisioning: ProvisioningServiceDep,
) -> None:
    """Delete a user or a group. A deleted user has no authority, whatever tokens they hold."""
    await provisioning.delete_resource(repository, kind, id)
