"""Signs and submits intents, and polls their outcomes, for agents and for `Person.act`."""

import time
from collections.abc import Container, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

from pydantic import ValidationError
from pydantic_core import to_json

from remit.errors import Refused
from remit.mandate import Mandate
from remit.transport import Client, Headers, compute_deadline, compute_poll_wait
from remit_contracts import limits
from remit_contracts.api_schemas import (
    JWT_TYPE,
    PROOF_HEADER,
    TOKEN_EXCHANGE,
    WORKLOAD_HEADER,
    TokenResponse,
)
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.identity import Versions
from remit_contracts.intents import RUNNING_STATES, Intent, Outcome, is_awaiting_agent
from remit_contracts.keys import SigningKey
from remit_contracts.mandates import Proof
from remit_contracts.types import Json, ServiceName, format_first_error, generate_id

_RENEW_BEFORE_S = 120
UNFINISHED_STATES = RUNNING_STATES | {"awaiting_approval", "unknown"}
# Requests for which the proof of the key suffices, so no workload token is sent.
_AUDIENCES_WITHOUT_WORKLOAD = ("status", "revoke")


class EncodedSubmission(NamedTuple):
    """A signed intent's `jti`, and the request body that holds the intent and its token."""

    jti: str
    body: bytes


class IntentClient:
    """Signs requests with one instance's key, and sends them through `client`."""

    def __init__(
        self,
        client: Client,
        name: str,
        key: SigningKey,
        versions: Versions,
        instance: str | None = None,
        workload_token: Path | None = None,
    ) -> None:
        self._client = client
        self.name = name
        self.key = key
        self.versions = versions
        self._instance = instance
        self._workload_token = workload_token

    def build_proof_headers(self, audience: str, token: str, **extra_headers: str) -> Headers:
        """Return a function that builds the headers with a new proof of this instance's key."""

        def build_headers() -> dict[str, str]:
            workload_headers = {}
            if self._workload_token and audience not in _AUDIENCES_WITHOUT_WORKLOAD:
                # The file is read for each request, because the platform rotates the token.
                workload_headers[WORKLOAD_HEADER] = self._workload_token.read_text().strip()
            proof = Proof.create(audience, token).sign(self.key)
            return {PROOF_HEADER: proof, **workload_headers, **extra_headers}

        return build_headers

    async def exchange_token(self, mandate: Mandate, **form_fields: str) -> str:
        """Exchange the mandate's token (RFC 8693), and return the new token.

        Without `form_fields`, the new token is for the same mandate, bound to this instance's key.
        With an `audience`, it is for a child mandate.
        """
        form = {
            "grant_type": TOKEN_EXCHANGE,
            "subject_token": mandate.token,
            "subject_token_type": JWT_TYPE,
        }
        headers = self.build_proof_headers(
            "token", mandate.token, **{"Content-Type": "application/x-www-form-urlencoded"}
        )
        response = await self._client._request(
            "authority", "POST", "/v1/token", headers, urlencode(form | form_fields).encode()
        )
        return TokenResponse.model_validate_json(response).access_token

    async def refresh_token(self, mandate: Mandate) -> None:
        """Renew the mandate's token if it is about to expire, or is not bound to this key.

        If renewal is refused, the old token is kept, so that the intent is still sent and its
        refusal is recorded as an action. The exception is an instance that relies on a workload
        token and has no token bound to its key: then `Refused` is raised.
        """
        claims = mandate.claims
        is_expiring = claims.exp - time.time() < _RENEW_BEFORE_S
        is_extendable = claims.exp < mandate.expires_at.timestamp()
        is_bound = claims.key == self.key.id
        needs_renewal = (is_expiring and is_extendable) or not is_bound
        if mandate.chain[-1] == self.name and needs_renewal:
            try:
                mandate._replace_token(await self.exchange_token(mandate))
            except Refused:
                if not is_bound and self._workload_token:
                    raise

    def build_submission(
        self,
        tenant: str,
        mandate: Mandate | None,
        tool: str,
        params: Mapping[str, Json],
        key: str | None,
        start_at: datetime | None = None,
        start_by: datetime | None = None,
        traceparent: str | None = None,
        call_id: str | None = None,
        *,
        again: str | None = None,
        retry_failed: bool = False,
    ) -> EncodedSubmission:
        """Build and sign an intent. Without `key`, the intent service derives the default key."""
        issued_at = time.time()
        try:
            intent = Intent(
                iss=self.name,
                aud="remit",
                tenant=tenant,
                mandate=mandate.id if mandate else None,
                tool=tool,
                params=params if isinstance(params, dict) else dict(params),
                key=key,
                again=again,
                previous_task=mandate.previous.task if mandate and mandate.previous else None,
                retry_failed=retry_failed,
                jti=call_id or generate_id(),
                iat=issued_at,
                exp=issued_at + limits.TOKEN_LIFE_S,
                start_at=start_at.timestamp() if start_at else None,
                start_by=start_by.timestamp() if start_by else None,
                instance=self._instance,
                versions=self.versions,
                traceparent=traceparent,
            )
        except ValidationError as error:
            raise Refused(
                Reason.from_code(ErrorCode.MALFORMED, "request", format_first_error(error))
            ) from None
        body = {"intent": intent.sign(self.key), "token": mandate.token if mandate else None}
        return EncodedSubmission(intent.jti, to_json(body))

    async def submit_intent(self, mandate: Mandate | None, body: bytes, wait: float) -> Outcome:
        """Send an intent, and return its outcome when it stops running or after `wait` seconds."""
        deadline = compute_deadline(wait)
        response = await self._client._request(
            "intent", "POST", "/v1/intents", body=body, wait=min(wait, limits.WAIT_S)
        )
        outcome = Outcome.model_validate_json(response)
        if wait <= limits.WAIT_S or is_awaiting_agent(outcome.reason):
            return outcome
        latest = await self.poll_outcome(
            mandate, outcome, deadline - time.monotonic(), RUNNING_STATES, until_offered=True
        )
        return latest.model_copy(update={"repeat": outcome.repeat})

    async def send_status_request(
        self, mandate: Mandate, path: str, service: ServiceName = "intent", /, **query: object
    ) -> bytes:
        """GET `path` from `service`, first binding the token to this key if needed."""
        if mandate.claims.key != self.key.id:
            mandate._replace_token(await self.exchange_token(mandate))
        headers = self.build_proof_headers(
            "status", mandate.token, Authorization=f"Bearer {mandate.token}"
        )
        return await self._client._request(service, "GET", path, headers, None, **query)

    async def fetch_outcome(self, mandate: Mandate, action: str, **query: object) -> Outcome:
        """Return the current outcome of `action`."""
        path = f"/v1/actions/{quote(action, safe='')}"
        return Outcome.model_validate_json(await self.send_status_request(mandate, path, **query))

    async def poll_outcome(
        self,
        mandate: Mandate | None,
        outcome: Outcome,
        timeout: float | None,
        states: Container[str] = UNFINISHED_STATES,
        *,
        until_offered: bool = False,
    ) -> Outcome:
        """Wait while the action is in one of `states`, for at most `timeout` seconds.

        With `until_offered`, also stop at a step that asks the agent to redeem the action.
        """
        deadline = compute_deadline(timeout)
        while mandate and outcome.state in states:
            wait = compute_poll_wait(deadline)
            outcome = await self.fetch_outcome(
                mandate, outcome.action, after=outcome.step, wait=wait
            )
            if time.monotonic() >= deadline or (
                until_offered and is_awaiting_agent(outcome.reason)
            ):
                break
        return outcome
