"""One database's run, from an empty database to the table of figures."""

import logging
import random
import shutil
import sqlite3
import sys
import tempfile
import time
import traceback

from django.conf import settings
from django.core.management import call_command
from django.db import connection

from tests.chaos import scenes, workload
from tests.chaos.audit import Audit
from tests.chaos.storm import Storm
from tests.setups.programs import database, pgbouncer
from tests.worker.site import Site
from tests.worker.troubles import delegates


def run(folder, server, *, flows, seed, short, keep, pooled):
    """Returns the exit status."""
    settings.TRACE = str(folder)
    if not server:
        # The run's own queries wait out a worker that it has stopped, or that hangs with the write lock.
        connection.settings_dict["OPTIONS"]["timeout"] = 60
    logging.getLogger("django-q").disabled = True
    delegates.register()
    call_command("migrate", verbosity=0)
    title = _database() + (", through PgBouncer" if server and pooled else "")
    began, figures, findings = time.monotonic(), {}, []
    try:
        for part in _parts(server, flows, random.Random(seed), short, findings, pooled):
            print(
                f"{connection.display_name}, {time.monotonic() - began:.0f} s: {part.__doc__}",
                file=sys.stderr,
                flush=True,
            )
            with Site() as site:
                figures |= part(site)
    except Exception:
        findings.append(f"{part.__doc__}\n{traceback.format_exc()}")
    print(f"\n| {title} | |\n| --- | --- |")
    for name, value in figures.items():
        print(f"| {name} | {value} |")
    print(f"\n{'FAILED' if findings else 'Passed'} in {time.monotonic() - began:.0f} s.\n", *findings[:20], sep="\n")
    if findings or keep:
        kept = shutil.copytree(folder, tempfile.mkdtemp(prefix="flows-chaos-kept-"), dirs_exist_ok=True)
        print(f"The workers' log and trace are in {kept}.")
    return 1 if findings else 0


def _parts(server, flows, chance, short, findings, pooled):
    def storm(site):
        """Flows run under random faults."""
        workload.publish_process()
        settings = {}
        if server and pooled:
            port = site.enter_context(pgbouncer(site.log, server_connections=12))
            settings = {"DATABASES": {"default": database(HOST="127.0.0.1", PORT=port)}}
        return Storm(site, server, chance, flows, settings).blow()

    def audit(site):
        """The audit."""
        result = Audit(flows)
        findings.extend(result.findings())
        return result.figures() | {"Audit findings": len(findings)}

    yield from (storm, audit)
    if server:
        yield scenes.wedged_cluster
    if server and not short:
        yield from (scenes.retries_on_time, scenes.killed_worker, scenes.killed_cluster, scenes.killed_busy_worker)


def _database():
    if connection.vendor == "sqlite":
        return f"SQLite {sqlite3.sqlite_version}"
    return "PostgreSQL {}.{}".format(*connection.get_database_version())
