"""Constructs the objects of the Slack integration, for `app.py`."""

from dataclasses import replace

from fastapi import APIRouter

from remit_policy.approvals import ApprovalService
from remit_policy.job_payloads import PolicyJobPayload
from remit_policy.notifications.slack.channel import SlackChannel
from remit_policy.notifications.slack.clients import SlackClients
from remit_policy.notifications.slack.interactions import SlackInteractionHandler
from remit_policy.notifications.slack.link_repository import delete_expired_links
from remit_policy.notifications.slack.links import SlackLinkService
from remit_policy.notifications.slack.message_repository import delete_expired_messages
from remit_policy.notifications.slack.messages import MessageUpdater
from remit_policy.notifications.slack.requests import RequestReader
from remit_policy.notifications.slack.socket_mode import SocketModeListener
from remit_runtime.definition import Application
from remit_runtime.jobs.repository import JobRepository
from remit_runtime.resources import ServiceResources


class SlackIntegration:
    """Has two steps, since `ApprovalService` needs the channel, and clicks need that service."""

    def __init__(self, jobs: JobRepository[PolicyJobPayload], resources: ServiceResources) -> None:
        database = resources.database
        state = resources.control.state
        clock = resources.clock
        self._resources = resources
        self._clients = SlackClients(resources.http_client, resources.secrets)
        self._links = SlackLinkService(database, resources.transactions, state, clock)
        requests = RequestReader(jobs, database, state, clock)
        updater = MessageUpdater(requests, database, state, clock)
        self.channel = SlackChannel(self._clients, requests, updater, database, clock)

    def extend_application(
        self, application: Application, approvals: ApprovalService, router: APIRouter
    ) -> Application:
        """Return `application` with what links accounts, and receives payloads from Slack."""
        handler = SlackInteractionHandler(approvals, self._links, self._clients, self._resources)
        listener = SocketModeListener(handler, self._clients, self._resources)
        retention_rules = [delete_expired_links, delete_expired_messages]
        return replace(
            application,
            routers=[*application.routers, router],
            components=[*application.components, self._clients, self._links, handler],
            background_loops=[*application.background_loops, listener.create_loop()],
            retention_rules=[*application.retention_rules, *retention_rules],
            shutdown_hooks=[*application.shutdown_hooks, listener.close_connections],
        )
