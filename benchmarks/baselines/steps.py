"""The steps of both baselines: a JWT, Cedar, a claim, the effect and a hash-chained audit row."""

import hashlib
import json
import os
from functools import cache

import aiohttp
import cedarpy
import jwt
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel

from remit_contracts.keys import parse_public_key
from remit_contracts.types import Json

# `benchmarks.targets` passes the settings to each worker process as JSON in this variable.
SETTINGS_VARIABLE = "BASELINE_SETTINGS"
SETTINGS: Json = json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))

CREATE_TABLES_SQL = """
    CREATE TABLE claims (key text PRIMARY KEY, task text NOT NULL, amount numeric NOT NULL);
    CREATE TABLE budgets (task text PRIMARY KEY, remaining numeric NOT NULL CHECK (remaining >= 0));
    CREATE TABLE heads (chain integer PRIMARY KEY, size bigint NOT NULL, hash bytea NOT NULL);
    CREATE TABLE audit (
        chain integer, position bigint, hash bytea, entry text, PRIMARY KEY (chain, position)
    );
    INSERT INTO budgets SELECT generate_series(0, 999), 100000000;
    INSERT INTO heads SELECT generate_series(0, 1023), 0, '';
"""
# Each of these is one statement, so it takes one round trip and one durable commit.
_CLAIM_SQL = """
    WITH claimed AS (
        INSERT INTO claims VALUES (%s, %s, %s) ON CONFLICT DO NOTHING RETURNING task, amount
    )
    UPDATE budgets SET remaining = remaining - amount FROM claimed WHERE budgets.task = claimed.task
"""
_APPEND_AUDIT_SQL = """
    WITH head AS (
        UPDATE heads SET size = size + 1, hash = sha256(hash || %s) WHERE chain = %s RETURNING *
    )
    INSERT INTO audit SELECT chain, size, hash, %s FROM head
"""


class Payment(BaseModel):
    """The body of a payment request. `key` is its idempotency key."""

    key: str
    order: str
    amount: str


@cache
def _load_authorization_data() -> tuple[jwt.Key, cedarpy.PolicySet, cedarpy.Entities]:
    key = jwt.Key.load(parse_public_key(SETTINGS["public_key"]), "EdDSA")
    policies = cedarpy.PolicySet.from_str(SETTINGS["policies"])
    entities = cedarpy.Entities.from_json_str("[]")
    return key, policies, entities


def authorize_payment(authorization_header: str, payment: Payment) -> str:
    """Verify the bearer token, evaluate the policies, and return the token's task id."""
    key, policies, entities = _load_authorization_data()
    token = authorization_header.removeprefix("Bearer ")
    claims = jwt.decode(token, key, ["EdDSA"], audience="gateway")
    params = {
        "order": payment.order,
        "amount": {"__extn": {"fn": "decimal", "arg": payment.amount}},
    }
    request = {
        "principal": {"type": "Agent", "id": claims["sub"]},
        "action": {"type": "Action", "id": "pay"},
        "resource": {"type": "System", "id": "shop"},
        "context": json.dumps({"params": params}),
    }
    if not cedarpy.is_authorized(request, policies, entities).allowed:
        raise PermissionError
    return str(claims["task"])


class PaymentSteps:
    """The steps that do I/O. Call `open_connections` before any other method."""

    async def open_connections(self) -> None:
        """Open the database connection pool and the HTTP session."""
        self._pool = AsyncConnectionPool(
            SETTINGS["database_url"],
            min_size=SETTINGS["connection_count"],
            kwargs={"autocommit": True},
            open=False,
        )
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        await self._pool.open(wait=True)

    async def claim_key(self, key: str, task: str, amount: str) -> bool:
        """Claim the idempotency key and charge the budget. Return False for a duplicate key."""
        async with self._pool.connection() as connection:
            cursor = await connection.execute(_CLAIM_SQL, (key, task, amount))
            return cursor.rowcount == 1

    async def send_payment(self, order: str, amount: str) -> str:
        """Call the business system, and return the id of the payment that it creates."""
        async with self._session.post(
            SETTINGS["backend_url"],
            json={"order": order, "amount": amount},
            headers=SETTINGS["backend_headers"],
        ) as response:
            response_body = await response.json()
            return str(response_body["id"])

    async def append_audit_entry(self, entry: Json) -> None:
        """Append `entry` to the hash chain that its digest selects."""
        entry_json = json.dumps(entry)
        digest = hashlib.sha256(entry_json.encode()).digest()
        chain_index = int.from_bytes(digest[:4]) % SETTINGS["chain_count"]
        async with self._pool.connection() as connection:
            await connection.execute(_APPEND_AUDIT_SQL, (digest, chain_index, entry_json))
