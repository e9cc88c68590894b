"""Python functions as tools: Remit decides each call, and the agent's own process runs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, cast, get_args

from pydantic import ValidationError

from remit._function_tool import TOOL_ATTRIBUTE, FunctionTool
from remit.agent import Agent, AsyncAgent, to_mandate
from remit.errors import NotConfigured, RemitError
from remit.mandate import Mandate
from remit.tool_result import ToolResult
from remit.toolbox import Toolbox
from remit.transport import run_sync
from remit_contracts import limits
from remit_contracts.tools import Kind
from remit_contracts.types import Json


class NoResult(RemitError):
    """A call of a governed function has no value to return. `result` says why.

    If `result.pending`, the action has not ended, and the same call continues it. If `result.state`
    is `succeeded`, the function ran, but its result is withheld or does not fit the return type.
    """

    def __init__(self, result: ToolResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        if self.result.state == "succeeded":
            return f"action {self.result.action} succeeded, but has no result of the return type"
        return self.result.note


class _CallContext(NamedTuple):
    agent: Agent | AsyncAgent
    mandate: Mandate
    wait: float
    again: str | None


_call_context: ContextVar[_CallContext | None] = ContextVar("remit_call_context", default=None)


@contextmanager
def use_mandate(
    agent: Agent | AsyncAgent,
    mandate: Mandate | str,
    *,
    wait: float = limits.WAIT_S,
    again: str | None = None,
) -> Iterator[None]:
    """Make `agent` request each call of a governed function in the block under `mandate`.

    Args:
        agent: An `Agent` for plain functions, or an `AsyncAgent` for `async` ones.
        wait: The longest time for which a call waits while its action is running. It does not wait
            for an approval.
        again: A new label, to run calls again that are identical to earlier ones in the task.
    """
    with _call_context.set(_CallContext(agent, to_mandate(mandate), wait, again)):
        yield


async def _request_call(
    function: Callable[..., Any], tool: FunctionTool, params: dict[str, Json]
) -> Any:
    context = _call_context.get()
    if context is None:
        raise NotConfigured(f"call {tool.name} inside `with remit.use_mandate(agent, mandate)`")
    if isinstance(context.agent, AsyncAgent) and not tool.is_async:
        raise TypeError(f"{tool.name} is not async, so it needs an Agent")
    toolbox = Toolbox(context.agent, context.mandate, functions=[function])
    result = await toolbox._submit_call(tool.name, params, again=context.again, wait=context.wait)
    if result.state != "succeeded" or result.reason:
        raise NoResult(result)
    try:
        return tool.parse_result(result)
    except ValidationError:
        raise NoResult(result) from None


def govern[F: Callable[..., Any]](name: str, *, kind: Kind = "write") -> Callable[[F], F]:
    """Return a decorator that makes a typed function, plain or `async`, the tool `name`.

    Call the function inside `use_mandate`, or give it to a `Toolbox` or an adapter in `functions`.
    Its body runs only once Remit allows the call, with the decided values. As a worker's handler
    can, it may return `Done`, or raise `Failed` or `NotApplied`. A call that does not succeed
    raises `NoResult`.

    Args:
        kind: The kind that `remit add --from-python` drafts. The tenant's configuration decides.

    Raises:
        TypeError: A parameter is variadic or has no annotation, or the function is a generator.
    """
    if not isinstance(name, str):
        raise TypeError('give the tool\'s name, as in `@remit.govern("notes.add")`')
    if kind not in get_args(Kind):
        raise TypeError(f"kind must be one of {', '.join(get_args(Kind))}")

    def decorate(function: F) -> F:
        tool = FunctionTool(name, kind, function)

        def call_blocking(*args: Any, **kwargs: Any) -> Any:
            return run_sync(_request_call(governed, tool, tool.bind_arguments(args, kwargs)))

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await _request_call(governed, tool, tool.bind_arguments(args, kwargs))

        governed = wraps(function)(call_async if tool.is_async else call_blocking)
        setattr(governed, TOOL_ATTRIBUTE, tool)
        return cast(F, governed)

    return decorate
