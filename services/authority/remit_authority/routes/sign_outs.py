"""Records the console sessions that were signed out, since the console has no storage."""

from fastapi import APIRouter

from remit_authority import repository
from remit_contracts.api_schemas import SignOutRequest
from remit_contracts.types import Name
from remit_runtime.api.dependencies import DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import require_power

router = APIRouter(route_class=StrictRoute)


@router.post(f"{TENANT_PATH}/sign-outs", dependencies=[require_power()])
async def record_sign_out(
    tenant: Name, body: SignOutRequest, database: DatabaseDep
) -> SignOutRequest:
    """End a console session in every tenant, so that `GET /me` refuses it."""
    async with database.connect() as connection:
        await repository.insert_sign_out(connection, body.session)
    return body
