"""Creates a new example tenant on a running stack, with its business system, agents and people."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from remit import (
    Agent,
    AsyncAgent,
    KafkaSettings,
    Mandate,
    Outcome,
    Person,
    SigningKey,
    TenantFiles,
    Worker,
)
from remit_contracts.identity import LOCAL_ADMIN
from remit_contracts.keys import write_secret_file
from remit_contracts.types import Json
from remit_contracts.wording import get_state_label
from remit_examples.systems.base import Backend, run_in_background
from remit_stack.provision import BusRole, add_bus_user
from remit_stack.stack import Stack

# A function that changes a tenant's configuration document in place.
type ConfigEdit = Callable[[Json], object]


def load_example_config(example: str) -> Json:
    """Return the configuration document of the example in `tenants/<example>`."""
    directory = Path(str(files("remit_examples"))) / "tenants" / example
    return TenantFiles(directory).document


def _format_params(params: Mapping[str, Json]) -> str:
    """Format `params` for the transcript. Omit lists, except for the recipients in `to`."""
    return ", ".join(
        f"{name}={value}"
        for name, value in params.items()
        if name == "to" or not isinstance(value, list)
    )


class ExampleTenant[B: Backend]:
    """A context manager for a uniquely named tenant that has an example's configuration.

    Entering it starts `backend` and applies the configuration, after `edit` has changed it.
    Exiting it stops `backend` and closes the synchronous clients and the workers that it started.
    `lines` is the transcript that `remit demo` prints.
    """

    def __init__(
        self, stack: Stack, example: str, backend: B, edit: ConfigEdit | None = None
    ) -> None:
        self.stack = stack
        self.backend = backend
        self.tenant = f"{example}-{secrets.token_hex(4)}"
        self.config: Json = load_example_config(example)
        self.config["tenant"] = self.tenant
        self.keys: dict[str, SigningKey] = {}
        self.lines: list[str] = []
        self._initial_edit = edit
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._exit_stack:
            self.backend.start()
            self._exit_stack.callback(self.backend.stop)
            self._connect_http_systems()
            self._generate_signing_keys()
            self.admin = self.create_person(LOCAL_ADMIN)
            self.apply(self._initial_edit)
            # The setup succeeded, so defer the cleanup to `__exit__`.
            self._exit_stack = self._exit_stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _connect_http_systems(self) -> None:
        """Point each HTTP system at the backend, and store the backend's credentials."""
        for name, system in self.config["systems"].items():
            if "url" in system:
                system["url"] = self.backend.url
                self.write_secret("executor", f"{name}-write", self.backend.write_token)
                self.write_secret("policy", f"{name}-read", self.backend.read_token)

    def _generate_signing_keys(self) -> None:
        """Register a key for each agent, and for each system that has a worker and no URL."""
        for name, settings in (*self.config["agents"].items(), *self.config["systems"].items()):
            if "url" not in settings:
                key = self.keys.setdefault(name, SigningKey())
                settings["keys"] = [key.id]

    def write_secret(self, service: str, name: str, value: str) -> None:
        """Store the secret `name` of this tenant where `service` reads it."""
        write_secret_file(self.stack.home.get_secret_path(service, self.tenant, name), value)

    def apply(self, edit: ConfigEdit | None = None) -> None:
        """Apply `config`, after `edit` has changed it. Raise if it does not come into force."""
        if edit:
            edit(self.config)
        status = self.admin.apply(self.config).status
        if status not in ("in_force", "unchanged"):
            raise TimeoutError(f"the configuration is {status}, and not in force")

    def create_person(self, name: str, *groups: str) -> Person:
        """Return a client that is signed in as the person `name`, a member of `groups`."""
        person = Person.local(name, tenant=self.tenant, groups=groups, home=self.stack.home)
        return self._exit_stack.enter_context(person)

    def create_agent(self, name: str, **options: Any) -> Agent:
        """Return a client for the agent `name`. `options` are passed to `Agent`."""
        agent = Agent(
            name, self.keys[name], tenant=self.tenant, endpoints=self.stack.endpoints, **options
        )
        return self._exit_stack.enter_context(agent)

    def create_async_agent(self, name: str) -> AsyncAgent:
        """Return an asynchronous client for the agent `name`. The caller must close it."""
        return AsyncAgent(name, self.keys[name], tenant=self.tenant, endpoints=self.stack.endpoints)

    def create_bus_user(self, role: BusRole, name: str) -> KafkaSettings:
        """Create a Kafka user for the agent or system `name`, and return its settings."""
        future = run_in_background(add_bus_user(self.stack.kafka_admin, role, self.tenant, name))
        return future.result()

    def create_worker(self, system: str) -> Worker:
        """Return a worker for `system` that is not yet started."""
        kafka = self.create_bus_user("system", system)
        return Worker(
            system,
            self.keys[system],
            tenant=self.tenant,
            kafka=kafka,
            endpoints=self.stack.endpoints,
        )

    def start_worker(self, worker: Worker) -> None:
        """Run `worker` in the background until this context manager exits."""
        future = run_in_background(worker.serve())
        self._exit_stack.callback(future.cancel)

    def add_line(self, line: str) -> None:
        """Append `line` to the transcript."""
        self.lines.append(line)

    def act(
        self,
        agent: Agent,
        mandate: Mandate | None,
        tool: str,
        params: Mapping[str, Json],
        **options: Any,
    ) -> Outcome:
        """Submit an action, and add its delegation chain, call and state to the transcript."""
        chain = [mandate.subject.id, *mandate.chain] if mandate else [agent.name]
        actors = " → ".join(chain)
        if chain[-1] != agent.name:
            actors += f" (presented by {agent.name})"
        call = f"{tool}({_format_params(params)})"
        outcome = agent.act(mandate, tool, params, **options)
        self.add_line(f"{actors}: {call} → {get_state_label(outcome.state).lower()}")
        return outcome

    def approve(self, approver: str, outcome: Outcome) -> None:
        """Approve the action of `outcome` as `approver`, and add that to the transcript."""
        person = self.create_person(approver)
        person.approve(person.get_approval(outcome.action))
        self.add_line(f"{approver} approves that exact action.")
