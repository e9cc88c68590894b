"""For business systems: a worker that executes effect commands, and permit verification."""

import asyncio
import contextvars
import inspect
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

lazy from aiokafka import AIOKafkaConsumer
lazy from aiokafka.errors import KafkaError

from remit._extras import require_extra
from remit._record_verifier import RecordVerifier
from remit.effects import Effect, check_deadline, collect_report_fields, report_attempt
from remit.errors import Refused, Unavailable
from remit.local_stack import get_setting
from remit.transport import DEFAULT_RETRY_TIMEOUT_S, AsyncClient, Endpoints
from remit_contracts import topics
from remit_contracts.api_schemas import PROOF_HEADER
from remit_contracts.canonical_json import compute_digest
from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.events.actions import EffectCommanded
from remit_contracts.keys import SigningKey, Trust
from remit_contracts.mandates import Proof
from remit_contracts.permits import Permit
from remit_contracts.types import Json
lazy from remit_contracts.kafka_settings import KafkaSettings

_log = logging.getLogger("remit.worker")
_POLL_TIMEOUT_MS = 1000
# One poll fetches up to this many commands for each handler that may run concurrently.
_PREFETCH_FACTOR = 4


Handler = Callable[[Effect], object]


def _start_handler(handler: Handler, effect: Effect) -> object:
    check_deadline(effect)
    return handler(effect)


def verify_permit(
    permit: str, trust: Trust, *, tenant: str, system: str, params: Mapping[str, Json] | None = None
) -> Permit:
    """Verify the `Remit-Permit` header of a request to a business system, and return its claims.

    Args:
        trust: The services' public keys.
        tenant: The tenant that the permit must be for.
        system: The name of the system that the permit must be for.
        params: If given, the parameters that the permit must be for.

    Raises:
        Refused: The executor did not sign the permit, it does not match the arguments, or it has
            expired.
    """
    try:
        claims = Permit.verify(permit, trust.get_active_key_ids("executor"))
    except RefusalError as refusal:
        raise Refused(refusal.reason) from None
    is_for_system = claims.tenant == tenant and claims.aud == system
    if not is_for_system or (params is not None and compute_digest(dict(params)) != claims.params):
        detail = "the permit is for another system or other parameters"
        raise Refused(Reason.from_code(ErrorCode.FORBIDDEN, "permit", detail))
    if time.time() >= claims.exp:
        detail = "the attempt's deadline has passed"
        raise Refused(Reason.from_code(ErrorCode.ACTION_EXPIRED, "permit", detail))
    return claims


class Worker(AsyncClient):
    """Executes a business system's effect commands from Kafka.

    For each command, the worker redeems it with the executor, calls the tool's handler, and sends a
    signed report. The attribute `commands_read` counts the commands read so far.

    Args:
        system: The system's name in the tenant's configuration.
        key: The worker's key, whose id must be in the system's `keys`.
        tenant: The default is `REMIT_TENANT`.
        kafka: The default is read from the `REMIT_KAFKA*` variables.
        endpoints: The default is `Endpoints.from_env()`.
        max_concurrency: The maximum number of handlers that run concurrently.
        retry_timeout_s: How long a request is retried while Remit is unavailable, before the worker
            logs a warning and starts over.

    Raises:
        NotConfigured: There is no tenant.
    """

    def __init__(
        self,
        system: str,
        key: SigningKey,
        *,
        tenant: str | None = None,
        kafka: KafkaSettings | None = None,
        endpoints: Endpoints | None = None,
        max_concurrency: int = 64,
        retry_timeout_s: float = DEFAULT_RETRY_TIMEOUT_S,
    ) -> None:
        require_extra("bus", "remit.Worker")
        super().__init__(endpoints, retry_timeout_s=retry_timeout_s)
        self.system = system
        self.tenant = get_setting("REMIT_TENANT", tenant)
        self._key = key
        self._kafka = kafka or KafkaSettings()
        self._max_concurrency = max_concurrency
        self._handlers: dict[str, Handler] = {}
        self._thread_pool = ThreadPoolExecutor(max_concurrency, thread_name_prefix="remit-worker")
        self.commands_read = 0

    @classmethod
    def from_env(cls, system: str) -> Self:
        """Create a worker from `REMIT_WORKER_KEY_FILE`, `REMIT_TENANT` and `REMIT_KAFKA*`.

        Raises:
            NotConfigured: The key file or the tenant is not set.
        """
        return cls(system, SigningKey.load(Path(get_setting("REMIT_WORKER_KEY_FILE"))))

    def tool(self, name: str) -> Callable[[Handler], Handler]:
        """Return a decorator that registers the handler of the tool `name`.

        A handler takes an `Effect`, and returns a `Done` or just the result. It may be a coroutine
        function; a plain function runs in a thread. If it changed nothing, it can raise `Failed` or
        `NotApplied`. Any other exception leaves the action in doubt, because the effect may have
        been applied.
        """
        return lambda handler: self._handlers.setdefault(name, handler)

    def run(self) -> NoReturn:
        """Run `serve` in a new event loop. This blocks until the process is interrupted."""
        asyncio.run(self.serve())

    async def serve(self) -> NoReturn:
        """Consume and execute commands until cancelled.

        A command can be redeemed only once, so reading it again after a restart is harmless.

        Raises:
            Unavailable: The services' public keys could not be fetched at startup.
            Refused: The executor does not accept the worker's key.
        """
        topic = topics.EFFECT_COMMANDS.get_member_name(self.tenant, self.system)
        semaphore = asyncio.Semaphore(self._max_concurrency)
        options = {
            "group_id": self._kafka.kafka_user or topic,
            "auto_offset_reset": "earliest",
            "enable_auto_commit": False,
        }
        async with (
            self,
            AIOKafkaConsumer(topic, **self._kafka.build_client_options(), **options) as consumer,
            asyncio.TaskGroup() as tasks,
        ):
            verifier = RecordVerifier(self)
            await verifier.refresh_keys()
            max_records = _PREFETCH_FACTOR * self._max_concurrency
            while True:
                batches = await consumer.getmany(
                    timeout_ms=_POLL_TIMEOUT_MS, max_records=max_records
                )
                records = await verifier.verify_batches(batches.values())
                commands = [
                    record.data for record in records if isinstance(record.data, EffectCommanded)
                ]
                await asyncio.gather(
                    *(self._redeem_command(command, semaphore, tasks) for command in commands)
                )
                self.commands_read += len(commands)
                if batches:
                    try:
                        await consumer.commit()
                    except KafkaError as error:
                        _log.warning("offsets not committed: %s", type(error).__name__)

    async def _redeem_command(
        self, command: EffectCommanded, semaphore: asyncio.Semaphore, tasks: asyncio.TaskGroup
    ) -> None:
        """Redeem a command when `semaphore` has capacity, and start its handler in `tasks`."""

        def build_headers() -> dict[str, str]:
            return {PROOF_HEADER: Proof.create(f"redeem:{command.action}", "").sign(self._key)}

        path = f"/v1/tenants/{self.tenant}/effects/{command.action}/redeem"
        await semaphore.acquire()
        while True:
            try:
                response = await self._request("executor", "POST", path, build_headers)
            except Unavailable as error:
                _log.warning("%s", error)
                continue
            except Refused as refused:
                semaphore.release()
                if refused.code in (ErrorCode.KEY_UNKNOWN, ErrorCode.SIGNATURE_INVALID):
                    raise
                return
            effect = Effect.model_validate_json(response)
            task = tasks.create_task(self._execute_and_report(effect))
            task.add_done_callback(lambda _: semaphore.release())
            return

    async def _run_handler(self, effect: Effect) -> dict[str, Json]:
        """Run the effect's handler, and return the fields of its report."""
        handler = self._handlers.get(effect.tool)
        if handler is None:
            return {
                "outcome": "not_applied",
                "message": f"the worker has no handler for {effect.tool}",
            }
        return await collect_report_fields(self._call_handler(handler, effect))

    async def _call_handler(self, handler: Handler, effect: Effect) -> object:
        if inspect.iscoroutinefunction(handler):
            result = _start_handler(handler, effect)
        else:
            start = partial(contextvars.copy_context().run, _start_handler, handler, effect)
            result = await asyncio.get_running_loop().run_in_executor(self._thread_pool, start)
        if inspect.isawaitable(result):
            # A plain function may return a coroutine, which starts only when it is awaited.
            if inspect.iscoroutine(result):
                check_deadline(effect)
            result = await result
        return result

    async def _execute_and_report(self, effect: Effect) -> None:
        await report_attempt(self, self.tenant, self._key, effect, self._run_handler(effect))
