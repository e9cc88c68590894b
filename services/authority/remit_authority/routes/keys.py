"""Publishes the services' public keys."""

from fastapi import APIRouter

from remit_contracts.keys import Trust
from remit_runtime.api.dependencies import KeyringDep
from remit_runtime.api.route import StrictRoute

router = APIRouter(route_class=StrictRoute)


@router.get("/v1/keys", response_model_exclude_none=True)
async def get_keys(keyring: KeyringDep) -> Trust:
    """Return every service's public keys, as a JWK Set."""
    return keyring.trust
