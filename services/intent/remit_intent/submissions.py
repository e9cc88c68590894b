"""Handles the intents that agents submit over HTTP."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.intents import Outcome
from remit_contracts.jws import get_signer_key_id
from remit_intent.admission import AdmissionResult, IntentAdmission
from remit_intent.outcome_reader import OutcomeReader
from remit_intent.validation import parse_submission, verify_submission
from remit_intent.waiters import OutcomeWaiters


class PendingRequestLimiter:
    """Bounds an amount that pending requests hold, such as their number or their bytes.

    One sender can hold `sender_limit` and all together twice that, so that one starves no other.
    """

    def __init__(self, sender_limit: int, unit: str) -> None:
        self._sender_limit = sender_limit
        self._unit = unit
        self._amounts_by_sender: Counter[str] = Counter()
        self._total_amount = 0

    @contextmanager
    def reserve_amount(self, sender: str, amount: int) -> Iterator[None]:
        """Count `amount` for `sender` during the block. Refuse it if that exceeds a limit."""
        total_limit = 2 * self._sender_limit
        if (
            self._total_amount + amount > total_limit
            or self._amounts_by_sender[sender] + amount > self._sender_limit
        ):
            raise RefusalError(
                ErrorCode.OVERLOADED,
                f"at most {self._sender_limit} {self._unit} may wait for one key, "
                f"and {total_limit} for all keys",
            )
        self._amounts_by_sender[sender] += amount
        self._total_amount += amount
        try:
            yield
        finally:
            self._total_amount -= amount
            self._amounts_by_sender[sender] -= amount
            if not self._amounts_by_sender[sender]:
                del self._amounts_by_sender[sender]


class SubmissionHandler:
    """Takes one submission from its bytes to its outcome."""

    def __init__(
        self,
        admission: IntentAdmission,
        waiters: OutcomeWaiters,
        outcomes: OutcomeReader,
    ) -> None:
        self._admission = admission
        self._waiters = waiters
        self._outcomes = outcomes
        self._count_limiter = PendingRequestLimiter(limits.WAITING_INTENTS, "intents")
        self._size_limiter = PendingRequestLimiter(limits.WAITING_INTENT_BYTES, "bytes of intents")

    async def submit_intent(self, body: bytes, timeout_s: float) -> Outcome:
        """Admit the intent in `body`, and wait up to `timeout_s` for its outcome."""
        with ExitStack() as reservations:
            intent_id, admitted = await self._admit_body(body, reservations)
            status = await self._waiters.wait_for_outcome(
                admitted.status, after_step=0, timeout_s=timeout_s
            )
        outcome = await self._outcomes.deliver_outcome(status, admitted.verified_token)
        if admitted.status.intent_id != intent_id:
            return outcome.model_copy(update={"repeat": True})
        return outcome

    async def _admit_body(
        self, body: bytes, reservations: ExitStack
    ) -> tuple[str, AdmissionResult]:
        """Return the intent's `jti` and its action. Its parsed form is freed before any wait."""
        submission = parse_submission(body)
        # Reserving first makes an overload cheap to refuse. A forged key id holds no reservation,
        # because its verification fails before another request runs.
        key_id = get_signer_key_id(submission.intent)
        reservations.enter_context(self._count_limiter.reserve_amount(key_id, 1))
        reservations.enter_context(self._size_limiter.reserve_amount(key_id, len(body)))
        signed = verify_submission(submission)
        admitted = await self._admission.admit_intent(signed)
        return signed.intent.jti, admitted
