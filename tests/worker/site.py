"""Starts, signals and stops the processes of a site that has the `troubles` app."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from django.conf import settings

from tests import servers
from tests.support import wait_until
from tests.worker.troubles import trace


class Site(ExitStack):
    """Whatever it started ends with its block."""

    @property
    def log(self):
        return Path(settings.TRACE, "site.log")

    def command(self, *arguments, flows=None, q=None, environment=None, **others):
        own = {
            "INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.worker.troubles"],
            "TRACE": settings.TRACE,
            "FLOWS": settings.FLOWS | (flows or {}),
            "Q_CLUSTER": settings.Q_CLUSTER | (q or {}),
        }
        return self.enter_context(servers.command(self.log, *arguments, environment=environment, **own | others))

    def cluster(self, **options):
        return self.command("qcluster", "--skip-checks", **options)

    def work(self, flows=None, **others):
        """`manage.py flows work`, on a site that has no django-q2."""
        installed = [app for app in (*settings.INSTALLED_APPS, "tests.worker.troubles") if app != "django_q"]
        own = {"INSTALLED_APPS": installed, "Q_CLUSTER": None}
        return self.command("flows", "work", flows={"CLUSTER": None} | (flows or {}), **own | others)

    def is_healthy(self, **flows):
        """The liveness check, as a supervisor runs it."""
        return self.command("flows", "health", flows=flows).wait(120) == 0

    def workers(self, cluster, at_least=0):
        def living():
            return [worker.pid for worker in trace.read("workers") if _runs_in(cluster, worker.pid)]

        wait_until(lambda: len(living()) >= at_least, 120)
        return living()

    def signal(self, cluster, worker, number):
        if _runs_in(cluster, worker):
            with suppress(ProcessLookupError):
                os.kill(worker, number)


def _runs_in(cluster, pid):
    try:
        return os.getpgid(pid) == cluster.pid
    except ProcessLookupError:
        return False
