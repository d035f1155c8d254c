"""Real parts for the tests to start: a qcluster or any other command, PostgreSQL, and an SMTP server."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from email import message_from_bytes, policy
from pathlib import Path

from aiosmtpd.controller import Controller
from django.db import connection


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def command(log, *arguments, environment=None, **settings):
    """A management command on the test database, in a process group of its own that ends with the block."""
    database = {key: value for key, value in connection.settings_dict.items() if key != "TEST"}
    environment = (
        os.environ
        | (environment or {})
        | {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_SETTINGS": json.dumps({"DATABASES": {"default": database}, **settings}),
        }
    )
    with open(log, "a") as output:
        line = [sys.executable, "-m", "django", *arguments]
        process = subprocess.Popen(line, env=environment, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        kill_group(process)


def kill_group(process):
    # Only once: afterwards the number may be someone else's.
    if not getattr(process, "group_is_gone", False):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.group_is_gone = True


def qcluster(log, **settings):
    return command(log, "qcluster", "--skip-checks", **settings)


class Postgres:
    """A server that is free to be crashed: in a temporary folder, on a free loopback port."""

    def __init__(self):
        self.port = free_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        # It refuses to run as root.
        self._owner = "postgres" if os.geteuid() == 0 else None

    @staticmethod
    def programs():
        """The folder of the server's programs, or None if it is not installed."""
        packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
        initdb = shutil.which("initdb") or (packaged and packaged[-1])
        return Path(initdb).resolve().parent if initdb else None

    @contextmanager
    def running(self):
        with tempfile.TemporaryDirectory(prefix="flows-postgres-") as self._folder:
            if self._owner:
                shutil.chown(self._folder, self._owner)
            self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
            try:
                self.start()
                yield self
            finally:
                if Path(self._folder, "data", "postmaster.pid").exists():
                    self.crash()

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=server.log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''")

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *arguments):
        line = [self.programs() / program, "-D", "data", *arguments]
        subprocess.run(line, cwd=self._folder, user=self._owner, check=True, stdout=subprocess.DEVNULL)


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
