"""The FastAPI dependencies of the intent service."""

from typing import Annotated

from remit_intent.mandate_status import MandateStatusReader
from remit_intent.outcome_reader import OutcomeReader
from remit_intent.submissions import SubmissionHandler
from remit_runtime.api.dependencies import provide

MandateStatusReaderDep = Annotated[MandateStatusReader, provide(MandateStatusReader)]
OutcomeReaderDep = Annotated[OutcomeReader, provide(OutcomeReader)]
SubmissionHandlerDep = Annotated[SubmissionHandler, provide(SubmissionHandler)]
