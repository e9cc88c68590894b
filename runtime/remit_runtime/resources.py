"""The objects that every service has. Its `app.py` hands them to the classes that use them."""

from dataclasses import dataclass

from yarl import URL

from remit_contracts import topics
from remit_contracts.types import ServiceName, get_current_time
from remit_runtime.auth.authenticator import Authenticator
from remit_runtime.auth.jwt_verifier import JwtVerifier
from remit_runtime.auth.keyring import Keyring
from remit_runtime.auth.mandate_tokens import MandateTokenVerifier
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.clock import Clock
from remit_runtime.connectors.egress_proxy import EgressProxy
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database, PlanCacheMode
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.errors import ConfigurationError
from remit_runtime.messaging.outbox import Outbox
from remit_runtime.messaging.topic_monitor import TopicMonitor, list_used_topics
from remit_runtime.private_apis import check_private_apis
from remit_runtime.recovery.database_guard import DatabaseGuard
from remit_runtime.refusal_recorder import RefusalRecorder
from remit_runtime.settings import Settings
from remit_runtime.startup_checks import find_unsafe_settings


@dataclass(frozen=True, kw_only=True)
class ServiceResources:
    """One process's shared objects. `is_local` says that it runs in the local stack."""

    service_name: ServiceName
    settings: Settings
    is_local: bool
    clock: Clock
    keyring: Keyring
    database: Database
    database_guard: DatabaseGuard
    topic_monitor: TopicMonitor
    outbox: Outbox
    transactions: TransactionManager
    control: ControlStateFollower
    refusals: RefusalRecorder
    secrets: SecretStore
    http_client: RestrictedHttpClient
    jwt_verifier: JwtVerifier
    authenticator: Authenticator
    mandate_tokens: MandateTokenVerifier


def _create_proxy(settings: Settings) -> EgressProxy | None:
    if settings.egress_proxy is None:
        return None
    url = URL(settings.egress_proxy.get_secret_value())
    return EgressProxy(url, settings.egress_direct_networks, settings.egress_proxy_by_name)


def create_resources(
    service_name: ServiceName,
    settings: Settings,
    local_key: str | None,
    plan_cache_mode: PlanCacheMode,
) -> ServiceResources:
    """Create the resources without connecting. Raise `ConfigurationError` for unsafe settings."""
    check_private_apis()
    is_local = local_key is not None
    if not is_local:
        problems = list(find_unsafe_settings(settings))
        if problems:
            raise ConfigurationError("\n".join(problems))

    clock = get_current_time
    keyring = Keyring(service_name, settings.key_file, settings.trust_file, clock)
    database = Database(settings.database_url.get_secret_value(), plan_cache_mode)
    database_guard = DatabaseGuard()
    control_topics = {
        topic.name for topic in topics.TOPICS if topic.control and service_name in topic.writers
    }
    topic_monitor = TopicMonitor(settings, list_used_topics(service_name))
    outbox = Outbox(database, settings, topic_monitor, control_topics)
    transactions = TransactionManager(
        service_name, database, outbox, keyring, database_guard, clock
    )
    control = ControlStateFollower(settings, keyring, database, topic_monitor)
    http_client = RestrictedHttpClient(settings.allow_networks, proxy=_create_proxy(settings))
    jwt_verifier = JwtVerifier(http_client, local_key)
    return ServiceResources(
        service_name=service_name,
        settings=settings,
        is_local=is_local,
        clock=clock,
        keyring=keyring,
        database=database,
        database_guard=database_guard,
        topic_monitor=topic_monitor,
        outbox=outbox,
        transactions=transactions,
        control=control,
        refusals=RefusalRecorder(transactions),
        secrets=SecretStore(settings.secrets_dir),
        http_client=http_client,
        jwt_verifier=jwt_verifier,
        authenticator=Authenticator(
            settings, control.state, jwt_verifier, clock, is_local=is_local
        ),
        mandate_tokens=MandateTokenVerifier(keyring),
    )
