"""The connector for a tool without a `call`, whose attempts the tenant's own workers perform."""

from typing import NamedTuple, override

from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.permits import Report
from remit_contracts.systems import System
from remit_executor.attempts import AttemptResult
from remit_executor.connectors.interface import Connector
from remit_runtime.connectors.redaction import sanitize_system_message


class WorkerReport(NamedTuple):
    """A verified report, and the JWS that is stored as evidence of it."""

    report: Report
    jws: str


class WorkerConnector(Connector[WorkerReport]):
    """A worker redeems a command, performs it, and reports the result."""

    requires_redemption = True

    @override
    def find_configuration_error(self, system: System) -> Reason | None:
        """Refuse a system that has no worker keys."""
        if system.keys:
            return None
        detail = "the tool has no `call`, and its system no `keys`"
        return Reason.from_code(ErrorCode.CALL_INVALID, "connector", detail)

    @override
    def parse_response(self, response: WorkerReport) -> AttemptResult:
        """Return the result that the worker signed."""
        report = response.report
        result = AttemptResult(
            report.outcome,
            "worker",
            object=report.object,
            result=report.result,
            disclosures=Disclosures.bind({"report": response.jws}),
            response_bytes=len(response.jws),
        )
        if report.outcome != "succeeded":
            result.system_message = sanitize_system_message(report.message or "")
        return result


class AgentConnector(WorkerConnector):
    """The requesting agent's own process acts as the worker, for a tool with `runs_in: agent`."""

    @override
    def find_configuration_error(self, system: System) -> Reason | None:
        """Accept any system, because the mandate's token authenticates the agent."""
        return None


WORKER_CONNECTOR = WorkerConnector()
AGENT_CONNECTOR = AgentConnector()
