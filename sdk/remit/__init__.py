"""Clients for Remit: for agents, for people's applications and for business systems.

`Agent` and `Person` are synchronous. `AsyncAgent` and `AsyncPerson` have the same methods as
coroutines. Close a client when you are done with it, or use it as a context manager.

Every method that sends a request can raise `Refused` if Remit refuses the request, `Unavailable` if
Remit does not respond within the client's `retry_timeout_s`, and `NotConfigured` if the service's
URL is unknown. A refused action is not an exception: it is an `Outcome` with a `reason`. Every
`wait` and `timeout` is in seconds.
"""

lazy from remit.agent import Agent, AsyncAgent
lazy from remit.bus import Bus, KafkaSettings
lazy from remit.effects import Done, Effect, Failed, NotApplied
lazy from remit.errors import NotConfigured, Refused, RemitError, Unavailable
lazy from remit.functions import NoResult, govern, use_mandate
lazy from remit.mandate import Mandate
lazy from remit.outcome import AsyncOutcome, Outcome
lazy from remit.person import AsyncPerson, Person
lazy from remit.tenant_files import TenantFiles, TenantInvalid
lazy from remit.tool_result import ToolResult
lazy from remit.toolbox import Toolbox
lazy from remit.transport import Endpoints
lazy from remit.worker import Worker, verify_permit
lazy from remit_contracts.keys import SigningKey, Trust

__all__ = [
    "Agent",
    "AsyncAgent",
    "AsyncOutcome",
    "AsyncPerson",
    "Bus",
    "Done",
    "Effect",
    "Endpoints",
    "Failed",
    "KafkaSettings",
    "Mandate",
    "NoResult",
    "NotApplied",
    "NotConfigured",
    "Outcome",
    "Person",
    "Refused",
    "RemitError",
    "SigningKey",
    "TenantFiles",
    "TenantInvalid",
    "ToolResult",
    "Toolbox",
    "Trust",
    "Unavailable",
    "Worker",
    "govern",
    "use_mandate",
    "verify_permit",
]
