"""Remembers who each session belongs to, so that a kill switch does not wait for the authority."""

import asyncio

from remit import AsyncPerson, Refused, Unavailable
from remit_contracts.api_schemas import CallerResponse

_MAX_SESSION_COUNT = 1000
_TIMEOUT_S = 5
_TIMEOUT_WITH_FALLBACK_S = 1


class KnownCallers:
    """The authority service's last answer for each session that this process has served.

    The answer only selects what a page offers. Every service checks the token and its powers.
    """

    def __init__(self) -> None:
        self._callers_by_session: dict[str, dict[str, CallerResponse]] = {}

    def forget_session(self, session_id: str) -> None:
        """Drop what is known about a session, in every tenant."""
        self._callers_by_session.pop(session_id, None)

    async def fetch_caller(
        self, person: AsyncPerson, session_id: str, *, accepts_last_known: bool
    ) -> CallerResponse:
        """Ask the authority service who `person` is, and whether the session has ended.

        With `accepts_last_known`, return its last answer if it is unavailable.
        """
        callers = self._callers_by_session.get(session_id, {})
        fallback = callers.get(person.tenant) if accepts_last_known else None
        try:
            async with asyncio.timeout(_TIMEOUT_WITH_FALLBACK_S if fallback else _TIMEOUT_S):
                caller = await person.get_caller(session=session_id)
        except Refused:
            self.forget_session(session_id)
            raise
        except Unavailable, TimeoutError:
            if fallback:
                return fallback
            raise Unavailable("the authority service did not answer") from None
        # Reinserting keeps the sessions in the order of their last use.
        self.forget_session(session_id)
        self._callers_by_session[session_id] = callers | {person.tenant: caller}
        if len(self._callers_by_session) > _MAX_SESSION_COUNT:
            self.forget_session(next(iter(self._callers_by_session)))
        return caller
