"""Three agents that communicate over A2A.

Each hop passes on a narrower mandate, and cancelling an A2A task revokes every mandate below it.
Run it with `python -m remit_examples.relay`. It needs the `a2a` extra.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from a2a.client import Client, ClientConfig, create_client
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Task
from starlette.applications import Starlette

from remit import AsyncAgent, Mandate, Toolbox
from remit.a2a import MandatedExecutor, get_answer_text, request
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.shop import Shop
from remit_stack.stack import Stack

_STATUS_WAIT_S = 30
_PAYMENTS_PERMISSIONS = {"shop.refund": {"params": {"amount": {"max": 120}}}}


async def send_message(client: Client, text: str, mandate: Mandate, *, wait: bool = True) -> Task:
    """Send `text` and `mandate` to an agent. With `wait`, return only when its task has ended."""
    message_request = request(text, mandate)
    message_request.configuration.return_immediately = not wait
    responses = [response async for response in client.send_message(message_request)]
    return responses[-1].task


class PaymentsExecutor(MandatedExecutor):
    """The last agent in the chain, which makes the refund."""

    async def work(self, text: str, mandate: Mandate) -> str:
        """Refund `text`, of the form `<order> <amount>`. A real agent's model would parse it."""
        toolbox = Toolbox(self.agent, mandate)
        order, amount = text.split()
        result = await toolbox.call("shop.refund", {"order": order, "amount": amount})
        while result.pending and result.action:
            result = await toolbox.get_status(result.action, wait=_STATUS_WAIT_S)
        return f"{' → '.join(mandate.chain)}: {result.state}"


class OperationsExecutor(MandatedExecutor):
    """The middle agent in the chain, which accepts requests from the concierge."""

    def __init__(self, agent: AsyncAgent, payments_client: Client) -> None:
        super().__init__(agent, caller="concierge")
        self._payments_client = payments_client

    async def work(self, text: str, mandate: Mandate) -> str:
        """Forward `text` to the payments agent, with a narrower mandate."""
        child_mandate = await self.agent.delegate(mandate, "payments", _PAYMENTS_PERMISSIONS)
        task = await send_message(self._payments_client, text, child_mandate)
        return get_answer_text(task)


def _build_a2a_app(executor: MandatedExecutor, url: str) -> Starlette:
    interface = AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    card = AgentCard(
        name=executor.agent.name, supported_interfaces=[interface], capabilities=AgentCapabilities()
    )
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


@asynccontextmanager
async def serve_agent(executor: MandatedExecutor) -> AsyncIterator[Client]:
    """Serve `executor` on a loopback port, and yield an A2A client for it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        url = f"http://127.0.0.1:{port}"
        app = _build_a2a_app(executor, url)
        server = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
        )
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            async with (
                executor.agent,
                await create_client(url, ClientConfig(streaming=False)) as client,
            ):
                yield client
        finally:
            server.should_exit = True
            await server_task


@asynccontextmanager
async def serve_operations_chain(tenant: ExampleTenant[Shop]) -> AsyncIterator[Client]:
    """Serve the payments and operations agents, and yield an A2A client for operations."""
    payments = PaymentsExecutor(tenant.create_async_agent("payments"), caller="operations")
    async with serve_agent(payments) as payments_client:
        operations = OperationsExecutor(tenant.create_async_agent("operations"), payments_client)
        async with serve_agent(operations) as operations_client:
            yield operations_client


async def _run_example(tenant: ExampleTenant[Shop]) -> None:
    """Request a refund of another customer's order, and then of the customer's own."""
    customer = tenant.create_person("c-104", "customers")
    root = customer.open_task("refund", agent="concierge", order="o-77")
    async with serve_operations_chain(tenant) as operations_client:
        for text in ("o-91 80.00", "o-77 80.00"):
            mandate = tenant.create_agent("concierge").delegate(root, "operations", ["shop.refund"])
            task = await send_message(operations_client, text, mandate)
            print(f"Refund {text}. {get_answer_text(task)}")


if __name__ == "__main__":
    with Stack.temporary() as stack, ExampleTenant(stack, "shop", Shop()) as shop_tenant:
        asyncio.run(_run_example(shop_tenant))
