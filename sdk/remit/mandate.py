"""The client-side view of a mandate."""

from datetime import datetime

from remit.errors import Refused
from remit_contracts.canonical_json import decode_base64url, parse_json
from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.identity import Subject
from remit_contracts.mandates import Token, group_authorization_details
from remit_contracts.permissions import Permissions


class Mandate:
    """An agent's authority to act for a subject within one task.

    The attribute `token` is the string to pass to the agent that will act, and `claims` is its
    decoded content. The SDK renews the token as needed. The constructor does not verify the token;
    `Agent.accept` does.

    Args:
        previous: The mandate of a gateway session's preceding task.

    Raises:
        Refused: `token` is not a mandate token.
    """

    def __init__(self, token: str, previous: Mandate | None = None) -> None:
        self.previous = previous
        self._replace_token(token)

    def _replace_token(self, token: str) -> None:
        try:
            encoded_payload = token.split(".")[1]
            self.claims = Token.parse(parse_json(decode_base64url(encoded_payload)))
        except LookupError, ValueError, RefusalError:
            raise Refused(
                Reason.from_code(ErrorCode.TOKEN_INVALID, "token", "this is not a mandate's token")
            ) from None
        self.token = token

    @property
    def id(self) -> str:
        """The mandate's id."""
        return self.claims.lineage.chain[-1].mandate

    @property
    def task(self) -> str:
        """The id of the task that the mandate belongs to."""
        return self.claims.task

    @property
    def subject(self) -> Subject:
        """The person or grant for whom the work is done."""
        return self.claims.lineage.subject.subject

    @property
    def chain(self) -> list[str]:
        """The agents in the delegation chain, from the root to the holder."""
        return [hop.agent for hop in self.claims.lineage.chain]

    @property
    def permissions(self) -> Permissions:
        """The permissions that the mandate grants, by tool name."""
        return group_authorization_details(self.claims.authorization_details)

    @property
    def expires_at(self) -> datetime:
        """When the mandate expires. Its token may expire sooner, and is then renewed."""
        return self.claims.lineage.expires_at

    def __repr__(self) -> str:
        return f"<Mandate {self.id}: {' → '.join([self.subject.id, *self.chain])}>"
