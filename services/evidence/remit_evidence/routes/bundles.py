"""The API for an action's bundle."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import StringConstraints

from remit_contracts import limits
from remit_contracts.bundle import Bundle
from remit_contracts.types import Id, Name
from remit_evidence.bundle_builder import BundleRequest
from remit_evidence.dependencies import BundleBuilderDep, ReaderDep, ReadRecorderDep, ReservationDep
from remit_runtime.api.chunked_response import ChunkedJsonResponse
from remit_runtime.api.parameters import TENANT_PATH, WaitSeconds
from remit_runtime.api.route import StrictRoute

router = APIRouter(route_class=StrictRoute)

_DEFAULT_WAIT_S = 2
# The names of values are ASCII, and a range of other characters is slow to compile.
_ValuePattern = Annotated[str, StringConstraints(min_length=1, max_length=255, pattern="^[ -~]*$")]


@router.get(f"{TENANT_PATH}/actions/{{action}}/bundle", response_model=Bundle)
async def get_bundle(
    tenant: Name,
    action: Id,
    reader: ReaderDep,
    read_recorder: ReadRecorderDep,
    builder: BundleBuilderDep,
    reservation: ReservationDep,
    step: Annotated[int, Query(description="Wait until the log has this many of its steps.")] = 1,
    only: Annotated[
        list[_ValuePattern] | None,
        Query(
            description="Disclose only the values whose names match.",
            max_length=limits.VALUE_PATTERNS,
        ),
    ] = None,
    full_config: Annotated[
        bool, Query(description="Disclose the whole configuration, not just what was read.")
    ] = False,
    wait: WaitSeconds = _DEFAULT_WAIT_S,
) -> Response:
    """Return the action's evidence, for offline verification."""
    request = BundleRequest(
        tenant=tenant,
        action_id=action,
        reader=reader,
        min_step_count=step,
        value_patterns=only or ["*"],
        is_full_config=full_config,
    )
    bundle = await builder.build_bundle(request, reservation, wait)
    await read_recorder.record_read(reader.person, action)
    body = bundle.model_dump_json().encode()
    reservation.shrink_to(len(body))
    return ChunkedJsonResponse(body, limits.BUNDLE_SEND_TIMEOUT_S)
