"""A real SMTP server on loopback."""

import email
import email.policy
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from tests.helpers.processes import find_free_port


class Mailbox:
    """Stores each message, and refuses the recipients in `refused_addresses`."""

    def __init__(self):
        self.port = find_free_port()
        self.messages = []
        self.refused_addresses = set()

    def list_subjects(self, address):
        """Return the subjects of the messages for `address`, oldest first."""
        return [message["Subject"] for message in self.messages if message["To"] == address]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        """Accept or refuse one recipient."""
        if address in self.refused_addresses:
            return f"550 {address} is unknown"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        """Store one message."""
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        assert envelope.rcpt_tos == [message["To"]]
        self.messages.append(message)
        return "250 OK"


@contextmanager
def serve_smtp(**options):
    """Yield the mailbox of a server that has aiosmtpd's `options`."""
    mailbox = Mailbox()
    controller = Controller(mailbox, hostname="127.0.0.1", port=mailbox.port, **options)
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
