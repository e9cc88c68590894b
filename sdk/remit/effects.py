"""What workers' handlers and governed functions share: their results, and the report on them."""

import logging
import time
from collections.abc import Awaitable
from dataclasses import dataclass

from pydantic_core import to_json

from remit.errors import Refused, Unavailable
from remit.transport import Client
from remit_contracts import limits
from remit_contracts.api_schemas import ActionStateResponse
from remit_contracts.keys import SigningKey
from remit_contracts.permits import RedeemResponse, Report
from remit_contracts.types import Json

Effect = RedeemResponse
_log = logging.getLogger("remit.worker")
_MAX_REPORT_ATTEMPTS = 40


@dataclass(frozen=True)
class Done:
    """A handler's return value for an effect that was applied.

    Args:
        object: The business system's id of the object that was created or changed.
        result: JSON data to return to the agent.
    """

    object: str | None = None
    result: Json = None


class Failed(Exception):
    """Raise it from a handler that changed nothing, to fail the action permanently.

    The message reaches the agent as `system_message`.
    """


class NotApplied(Exception):
    """Raise it from a handler that changed nothing, to have the action attempted again later.

    The message reaches the agent as `system_message`.
    """


def check_deadline(effect: Effect) -> None:
    """Raise `NotApplied` if the attempt's deadline has passed.

    After the deadline the attempt may have been settled as not applied, and the action sent again.
    Starting it then could duplicate the effect.
    """
    if time.time() >= effect.deadline:
        raise NotApplied("the attempt's deadline passed before its handler could start")


async def collect_report_fields(handler_call: Awaitable[object]) -> dict[str, Json]:
    """Await a handler's call, and return the fields of its report."""
    try:
        result = await handler_call
    except (Failed, NotApplied) as error:
        message = str(error)[: limits.SYSTEM_MESSAGE_CHARACTERS] or None
        return {
            "outcome": "failed" if isinstance(error, Failed) else "not_applied",
            "message": message,
        }
    done = result if isinstance(result, Done) else Done(result=result)
    return {"outcome": "succeeded", "object": done.object, "result": done.result}


async def report_attempt(
    client: Client,
    tenant: str,
    key: SigningKey,
    effect: Effect,
    report_fields: Awaitable[dict[str, Json]],
) -> str | None:
    """Await `report_fields`, and send the signed report. An exception is reported as `unknown`.

    Return the action's state after the report, or None if that is not known.
    """
    try:
        report = Report(permit=effect.permit, **await report_fields).sign(key)
    except Exception:
        _log.exception("the handler of %s failed in action %s", effect.tool, effect.action)
        report = Report(permit=effect.permit, outcome="unknown").sign(key)
    path = f"/v1/tenants/{tenant}/effects/{effect.action}/report"
    body = to_json({"report": report})
    for _ in range(_MAX_REPORT_ATTEMPTS):
        try:
            response = await client._request("executor", "POST", path, body=body)
            return ActionStateResponse.model_validate_json(response).state
        except Unavailable as error:
            _log.warning("%s", error)
        except Refused as refused:
            _log.error("the report on action %s was refused: %s", effect.action, refused)
            break
    return None
