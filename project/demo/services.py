"""Starts and stops everything that the demo needs. The servers are threads; qcluster is the only other program."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import HTTPServer
from pathlib import Path

from django.conf import settings
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler, get_internal_wsgi_application

from project.demo import tether
from project.demo.hosting_provider import HostingProvider
from project.demo.mail_server import MailServer


@dataclass(frozen=True, kw_only=True)
class Services:
    site_url: str
    mail: MailServer
    hosting: HostingProvider
    workers: subprocess.Popen[bytes]
    worker_log: Path


@contextmanager
def running() -> Iterator[Services]:
    site = ThreadedWSGIServer(("127.0.0.1", 0), _QuietHandler)
    site.set_app(get_internal_wsgi_application())
    hosting = HostingProvider()
    log = settings.DEMO_DIR / "qcluster.log"
    with ExitStack() as stack:
        site_url = stack.enter_context(_serving(site))
        mail = stack.enter_context(MailServer(settings.DEMO_DIR / "mail").running())
        addresses = {
            "DEMO_SITE_URL": site_url,
            "DEMO_SMTP_PORT": str(mail.port),
            "DEMO_HOSTING_URL": stack.enter_context(_serving(hosting)),
        }
        workers = stack.enter_context(_qcluster(addresses, log))
        yield Services(site_url=site_url, mail=mail, hosting=hosting, workers=workers, worker_log=log)


@contextmanager
def _serving(server: HTTPServer) -> Iterator[str]:
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def _qcluster(environment: dict[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    qcluster = [sys.executable, str(settings.BASE_DIR / "manage.py"), "qcluster"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, tether.__file__, *qcluster],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # Closes the tether's input, and waits for it to stop the workers.
        process.communicate()


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """The terminal belongs to the live table."""
