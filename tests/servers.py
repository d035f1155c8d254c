"""Real parts for the tests to start: a qcluster, and an SMTP server."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller
from django.db import connection


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def qcluster(log, **settings):
    """A cluster on the test database, stopped with all that it started."""
    database = {key: value for key, value in connection.settings_dict.items() if key != "TEST"}
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "TEST_SETTINGS": json.dumps({"DATABASES": {"default": database}, **settings}),
    }
    with open(log, "a") as output:
        command = [sys.executable, "-m", "django", "qcluster", "--skip-checks"]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class MailServer:
    """Accepts mail, but for the next `refusals` messages and for recipients at the domain `refused.example`."""

    def __init__(self):
        self.port = free_port()
        self.refusals = 0
        self.messages = []
        self.offered = []
        self.peers = set()

    @property
    def settings(self):
        return {
            "EMAIL_BACKEND": "django.core.mail.backends.smtp.EmailBackend",
            "EMAIL_HOST": "127.0.0.1",
            "EMAIL_PORT": self.port,
        }

    @contextmanager
    def running(self):
        controller = Controller(self, hostname="127.0.0.1", port=self.port)
        controller.start()
        try:
            yield self
        finally:
            controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.endswith("@refused.example"):
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = message_from_bytes(envelope.content, policy=policy.default)
        message.recipients = envelope.rcpt_tos
        self.offered.append(message)
        self.peers.add(session.peer)
        if self.refusals:
            self.refusals -= 1
            return "451 Try again later"
        self.messages.append(message)
        return "250 OK"
