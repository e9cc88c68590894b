"""The workflow baseline: the payment steps as a DBOS workflow, whose id is the idempotency key."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS, SetWorkflowID
from fastapi import FastAPI, Request

from benchmarks.baselines.steps import SETTINGS, Payment, PaymentSteps, authorize_payment
from remit_contracts.types import Json

steps = PaymentSteps()


@DBOS.step()
async def _claim_key(key: str, task: str, amount: str) -> bool:
    return await steps.claim_key(key, task, amount)


@DBOS.step()
async def _send_payment(order: str, amount: str) -> str:
    return await steps.send_payment(order, amount)


@DBOS.step()
async def _append_audit_entry(entry: Json) -> None:
    await steps.append_audit_entry(entry)


@DBOS.workflow()
async def _process_payment(task: str, key: str, order: str, amount: str) -> str:
    if not await _claim_key(key, task, amount):
        raise PermissionError
    payment_id = await _send_payment(order, amount)
    await _append_audit_entry(
        {"task": task, "key": key, "order": order, "amount": amount, "object": payment_id}
    )
    return payment_id


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    DBOS(
        config={
            "name": "baseline",
            "system_database_url": SETTINGS["database_url"],
            "log_level": "ERROR",
            "executor_id": str(os.getpid()),
        }
    )
    DBOS.launch()
    await steps.open_connections()
    yield
    DBOS.destroy()


app = FastAPI(lifespan=_lifespan)


@app.post("/pay")
async def create_payment(request: Request, payment: Payment) -> dict[str, str]:
    """Authorize one payment, and run its workflow to completion."""
    task = authorize_payment(request.headers["authorization"], payment)
    with SetWorkflowID(payment.key):
        payment_id = await _process_payment(task, payment.key, payment.order, payment.amount)
    return {"state": "succeeded", "object": payment_id}
