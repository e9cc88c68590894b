"""The FastAPI dependencies of the evidence service."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request, Security

from remit_contracts.events.governance import EvidenceRead
from remit_contracts.identity import Subject
from remit_contracts.types import TenantName
from remit_evidence.access import Reader, authorize_reader
from remit_evidence.bundle_builder import BundleBuilder
from remit_evidence.decision_reader import DecisionReader
from remit_evidence.erasure import Eraser
from remit_evidence.log_reader import LogReader
from remit_evidence.soc.feed import SocFeed
from remit_evidence.task_reader import TaskReader
from remit_runtime.api.dependencies import ControlDep, TransactionsDep, provide
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import CallerDep, require_power
from remit_runtime.connectors.response_budget import Reservation
from remit_runtime.db.transactions import TransactionManager

_MAX_REQUEST_LINE_CHARACTERS = 1000
# These can hold a business value, which could never be erased from an event.
_UNRECORDED_PARAMS = ("text", "key")

BundleBuilderDep = Annotated[BundleBuilder, provide(BundleBuilder)]
DecisionReaderDep = Annotated[DecisionReader, provide(DecisionReader)]
EraserDep = Annotated[Eraser, provide(Eraser)]
LogReaderDep = Annotated[LogReader, provide(LogReader)]
SocFeedDep = Annotated[SocFeed, provide(SocFeed)]
TaskReaderDep = Annotated[TaskReader, provide(TaskReader)]

AuditorDep = Annotated[Caller, require_power("audit")]
GovernorDep = Annotated[Caller, require_power("govern")]


async def require_reader(tenant: TenantName, caller: CallerDep, control: ControlDep) -> Reader:
    """Return the caller, who must be an auditor or a relying party."""
    return authorize_reader(caller, control, tenant, "audit")


ReaderDep = Annotated[Reader, Security(require_reader, scopes=["audit"])]


async def require_member(caller: CallerDep) -> Caller:
    """Return the caller, who must be a person with a role in the tenant."""
    caller.require_role()
    return caller


MemberDep = Annotated[Caller, Depends(require_member)]


async def hold_reservation() -> AsyncIterator[Reservation]:
    """Yield an empty reservation, and release it when the response has been sent."""
    reservation = Reservation()
    try:
        yield reservation
    finally:
        reservation.shrink_to(0)


ReservationDep = Annotated[Reservation, Depends(hold_reservation, scope="request")]


class ReadRecorder:
    """Records one request as a read of evidence. A route does so before it returns anything."""

    def __init__(self, request: Request, tenant: str, transactions: TransactionManager) -> None:
        self._request = request
        self._tenant = tenant
        self._transactions = transactions

    async def record_read(self, person: Subject, action_id: str | None = None) -> None:
        """Commit an `EvidenceRead` event for the request."""
        url = self._request.url
        redactions = {
            name: "-" for name in _UNRECORDED_PARAMS if name in self._request.query_params
        }
        if redactions:
            url = url.include_query_params(**redactions)
        request_line = f"{self._request.method} {url.path}?{url.query}".rstrip("?")
        # The slice removes the quotation marks that `ascii` adds.
        escaped_line = ascii(request_line)[1:-1]
        payload = EvidenceRead(
            by=person, what=escaped_line[:_MAX_REQUEST_LINE_CHARACTERS], action=action_id
        )
        async with self._transactions.begin() as unit_of_work:
            unit_of_work.emit_event(payload, self._tenant, partition_key=self._tenant)


async def create_read_recorder(
    request: Request, tenant: TenantName, transactions: TransactionsDep
) -> ReadRecorder:
    """Return the request's `ReadRecorder`."""
    return ReadRecorder(request, tenant, transactions)


ReadRecorderDep = Annotated[ReadRecorder, Depends(create_read_recorder)]
