"""Selects the credential for each kind of request that the executor sends."""

from http import HTTPStatus

from remit_contracts.credentials import Credential
from remit_contracts.systems import System
from remit_executor.job_payloads import ExecutionJob
from remit_rules.connectors.messages import OutboundResponse
from remit_runtime.connectors.request_credentials import (
    AnyCredential,
    SubjectCredential,
    create_subject_credential,
)
from remit_runtime.jobs.action_job import get_action

_CALLER_SPECIFIC_STATUSES = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.TOO_MANY_REQUESTS,
)


def select_own_credential(system: System) -> Credential | None:
    """Return the executor's own credential, which lookups and undos need after a revocation."""
    return system.credential or system.read_credential


def select_call_credential(job: ExecutionJob, system: System) -> AnyCredential | None:
    """Return the credential for the job's attempts, or raise `SubjectRefusedError`."""
    if system.on_behalf_of and not job.payload.compensation:
        return create_subject_credential(system.on_behalf_of, get_action(job).mandate.subject)
    return select_own_credential(system)


def select_health_credential(system: System) -> Credential | None:
    """Return only the client certificate, without which a health check could not connect."""
    credential = system.on_behalf_of or select_own_credential(system)
    name = credential.client_certificate if credential else None
    return Credential(client_certificate=name) if name else None


def concerns_one_subject(credential: AnyCredential | None, response: OutboundResponse) -> bool:
    """Return whether `response` shows a subject's own permissions or quota, and so no outage."""
    is_for_subject = isinstance(credential, SubjectCredential)
    return is_for_subject and response.status in _CALLER_SPECIFIC_STATUSES
