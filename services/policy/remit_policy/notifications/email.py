"""E-mails each eligible approver a link to a request. A message says nothing about the action."""

from datetime import UTC, datetime
from email.message import EmailMessage
from email.utils import format_datetime
from typing import override

from remit_contracts.tenant_config import TenantConfig
from remit_policy.notifications.address_book import AddressBook
from remit_policy.notifications.notifier import create_update_delivery
from remit_policy.notifications.updates import (
    ApprovalNotificationChannel,
    ApprovalUpdate,
    RequestOpen,
)
from remit_runtime.clock import Clock
from remit_runtime.connectors.smtp_client import SmtpClient
from remit_runtime.jobs.deliveries import SEND_TIMEOUT_S, Delivery
from remit_runtime.jobs.job import Job

_SUBJECT_BY_KIND = {
    "requested": "A request waits for your approval",
    "reminder": "Reminder: a request waits for your approval",
    "escalated": "Escalated: a request waits for your approval",
}


def _build_message(config: TenantConfig, sender: str, job: Job[Delivery]) -> EmailMessage:
    delivery = job.payload
    expiry_time = datetime.fromisoformat(delivery.data["expires_at"]).astimezone(UTC)
    message = EmailMessage()
    message["From"] = f"Remit <{sender}>"
    message["To"] = delivery.recipient
    message["Subject"] = f"{_SUBJECT_BY_KIND[delivery.type]} ({config.tenant})"
    message["Date"] = format_datetime(delivery.created_at)
    # A retry has the same id, so that a mail system can drop the duplicate.
    message["Message-ID"] = f"<{job.id}@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(
        "Review the request in Remit:\n\n"
        f"{config.build_approval_url(delivery.action)}\n\n"
        f"It expires on {expiry_time:%Y-%m-%d at %H:%M} UTC.\n"
        "A reply to this message approves nothing.\n"
    )
    return message


class EmailChannel(ApprovalNotificationChannel):
    """Sends one message for each recipient, so that a refused address delays no other."""

    name = "email"

    def __init__(self, smtp_client: SmtpClient, clock: Clock) -> None:
        self._smtp_client = smtp_client
        self._clock = clock
        self._address_book = AddressBook()

    @override
    def build_deliveries(self, config: TenantConfig, update: ApprovalUpdate) -> list[Delivery]:
        if config.email is None or not isinstance(update, RequestOpen):
            return []
        data = {"expires_at": update.expires_at.isoformat()}
        delivery = create_update_delivery(update, update.kind, data, self._clock())
        return [
            delivery.model_copy(update={"channel": self.name, "recipient": address})
            for address in self._address_book.list_recipients(update.evaluation, config.email)
        ]

    @override
    def is_configured(self, config: TenantConfig, delivery: Delivery) -> bool:
        is_open = self._clock() < datetime.fromisoformat(delivery.data["expires_at"])
        return is_open and config.email is not None

    @override
    async def send_delivery(self, config: TenantConfig, job: Job[Delivery]) -> None:
        if config.email:
            message = _build_message(config, config.email.sender, job)
            await self._smtp_client.send_message(job.tenant, config.email, message, SEND_TIMEOUT_S)
