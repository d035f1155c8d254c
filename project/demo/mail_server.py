"""A real SMTP server that is having a bad day."""

import asyncio
import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from email import message_from_bytes, policy
from email.message import EmailMessage
from pathlib import Path

from aiosmtpd.smtp import SMTP, Envelope, Session

FLAKY_ADDRESS = "accounts@flaky.example"
FLAKY_REFUSALS = 2
FULL_ADDRESS = "accounts@full.example"
MAILBOX_FULL = "Mailbox is over quota"


class MailServer:
    """Refuses a message for FLAKY_ADDRESS at first, and one for FULL_ADDRESS always. Files the rest in `folder`."""

    port: int

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.delivered: list[EmailMessage] = []
        self._tries: Counter[str] = Counter()

    def find(self, subject: str) -> list[EmailMessage]:
        return [message for message in self.delivered if message["Subject"] == subject]

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        message = message_from_bytes(envelope.content, policy=policy.default)
        # Every attempt at one mail has the same Message-ID.
        self._tries[message["Message-ID"]] += 1
        if FULL_ADDRESS in envelope.rcpt_tos:
            return f"452 4.2.2 {MAILBOX_FULL}"
        if FLAKY_ADDRESS in envelope.rcpt_tos and self._tries[message["Message-ID"]] <= FLAKY_REFUSALS:
            return "451 4.3.0 Try again later"
        (self.folder / f"{uuid.uuid4()}.eml").write_bytes(envelope.content)
        self.delivered.append(message)
        return "250 OK"

    @contextmanager
    def running(self) -> Iterator["MailServer"]:
        # aiosmtpd's own Controller cannot listen on a port that the system picks.
        self.folder.mkdir(exist_ok=True)
        loop = asyncio.new_event_loop()
        listen = loop.create_server(lambda: SMTP(self, hostname="localhost", loop=loop), "127.0.0.1", 0)
        server = loop.run_until_complete(listen)
        self.port = server.sockets[0].getsockname()[1]
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
            loop.close()
