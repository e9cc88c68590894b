"""The gateway baseline: a minimal FastAPI application that runs the payment steps directly."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from fastapi import FastAPI, HTTPException, Request

from benchmarks.baselines.steps import Payment, PaymentSteps, authorize_payment

steps = PaymentSteps()


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    await steps.open_connections()
    yield


app = FastAPI(lifespan=_lifespan)


@app.post("/pay")
async def create_payment(request: Request, payment: Payment) -> dict[str, str]:
    """Authorize, claim, send and audit one payment."""
    task = authorize_payment(request.headers["authorization"], payment)
    if not await steps.claim_key(payment.key, task, payment.amount):
        raise HTTPException(HTTPStatus.CONFLICT)
    payment_id = await steps.send_payment(payment.order, payment.amount)
    await steps.append_audit_entry(payment.model_dump() | {"task": task, "object": payment_id})
    return {"state": "succeeded", "object": payment_id}
