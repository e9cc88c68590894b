"""The API that shows what mandates have spent."""

from fastapi import APIRouter
from pydantic_core import from_json

from remit_contracts.api_schemas import SpendingRequest, SpendingResponse
from remit_contracts.types import Name
from remit_executor import repository
from remit_rules.budgets import MandateAccount, build_mandate_account_range, get_budget_spending
from remit_runtime.api.dependencies import DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import require_power

router = APIRouter(route_class=StrictRoute)


@router.post(f"{TENANT_PATH}/spent", dependencies=[require_power("audit")])
async def get_spending(
    tenant: Name, body: SpendingRequest, database: DatabaseDep
) -> SpendingResponse:
    """Return what each mandate, with its delegates, has spent or reserved of its own budgets."""
    id_ranges = [build_mandate_account_range(mandate, tenant) for mandate in body.mandates]
    async with database.connect() as connection:
        rows = await repository.list_accounts(connection, id_ranges)
    spending: dict[str, dict[str, str]] = {}
    for row in rows:
        account = MandateAccount.parse_id(row.id)
        amount = get_budget_spending(from_json(row.time_buckets))
        spending.setdefault(account.mandate, {})[account.unit] = amount
    return SpendingResponse(spent=spending)
