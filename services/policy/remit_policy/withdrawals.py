"""Lets an approver withdraw from an action that the executor already owns.

Only the executor knows whether an attempt has started, so a withdrawal waits for its response.
"""

from remit_contracts.api_schemas import ActionStateResponse
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import Subject
from remit_policy import repository
from remit_policy.closures import ClosureRecorder
from remit_policy.request_key import RequestKey
from remit_runtime.background import poll_until
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager

_RESPONSE_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.02


class WithdrawalService:
    """Sends withdrawals to the executor, and waits for their results."""

    def __init__(
        self, closures: ClosureRecorder, database: Database, transactions: TransactionManager
    ) -> None:
        self._closures = closures
        self._database = database
        self._transactions = transactions

    async def withdraw_from_executor(
        self, tenant: str, action_id: str, approver: Subject, note: str
    ) -> ActionStateResponse:
        """Return once the executor has confirmed that the action will not start. Idempotent."""
        await self._record_withdrawal(tenant, action_id, approver, note)
        is_stopped = await poll_until(
            lambda: self._load_result(action_id),
            lambda result: result is not None,
            _RESPONSE_TIMEOUT_S,
            _POLL_INTERVAL_S,
        )
        if is_stopped is None:
            raise RefusalError(
                ErrorCode.UNAVAILABLE,
                "the withdrawal is recorded, and the executor has not yet confirmed it",
            )
        if not is_stopped:
            raise RefusalError(
                ErrorCode.CONFLICT,
                "too late: the action has started. An operator can stop its task and undo it",
            )
        return ActionStateResponse(action=action_id, state="rejected")

    async def _record_withdrawal(
        self, tenant: str, action_id: str, approver: Subject, note: str
    ) -> None:
        async with self._transactions.begin() as unit_of_work:
            row = await repository.find_approved_action(
                unit_of_work, tenant, action_id, approver.key, lock=True
            )
            if row is None:
                raise RefusalError(
                    ErrorCode.NOT_FOUND, "no such action waits for approval, or has yours"
                )
            if not row.is_withdrawn:
                await repository.mark_withdrawn(unit_of_work, action_id)
                key = RequestKey(row.id, row.tenant, row.task, row.fingerprint, row.expires_at)
                await self._closures.record_rejection(unit_of_work, key, approver, note)

    async def _load_result(self, action_id: str) -> bool | None:
        """Return whether the executor stopped the action, or None if it has not responded."""
        async with self._database.connect() as connection:
            return await repository.load_withdrawal_result(connection, action_id)
