"""Breaks things at random while a site saves invoices, and then lets the workers finish."""

import signal
import time
from collections import Counter

from django.db import connection
from django_q.models import OrmQ, Schedule

from flows.models import ProcessInstance, Token
from tests.chaos import workload
from tests.servers import kill_group
from tests.shop.models import Invoice, LedgerEntry
from tests.worker.support import wait_for
from tests.worker.troubles import trace

LEASE = 2
#: Past the lease, and now and then past the time limit too.
STOPPED_SECONDS = (LEASE + 0.5, LEASE + 2.5)
PROBE_EVERY = 6
OVERDUE_AFTER = "PT8S"
#: A new cluster is left this long to catch up before the liveness check may restart it.
PROBE_GRACE = 15
#: The run has failed when nothing moves for this long.
STANDSTILL = 120
#: Faults go on while more flows than this are unfinished.
MUCH = 400

#: There is a qcluster that delivers its messages twice, and a `flows work`. On PostgreSQL their clocks are 4 s apart.
STUTTERING = {"broker_class": "tests.worker.troubles.brokers.Stuttering"}
CLOCKS = (2, -2)


class Storm:
    def __init__(self, site, server, chance, flows, settings):
        self.site, self.server, self.chance, self.flows = site, server, chance, flows
        self.settings, self.counts = settings, Counter()
        self.clusters = [self._start_cluster(index) for index in range(2)]
        self.saver = self._start_saver()
        self.probes_at = time.monotonic() + PROBE_GRACE
        self.progress, self.moved_at = None, time.monotonic()

    def blow(self):
        began = time.monotonic()
        if self.server:
            self.crash_the_database()
        faults = {
            self.kill_a_worker: "Workers killed",
            self.kill_a_cluster: "Clusters killed",
            self.terminate_a_cluster: "Clusters sent SIGTERM",
            self.stop_a_worker: "Workers stopped past their lease, and resumed",
            self.kill_the_site: "Site killed while saving",
            self.empty_the_broker: "Broker emptied",
            self.delete_the_schedule: "Schedule deleted",
        }
        # Every fault comes in each round. There is one round, and then more while much is left to do.
        while not self.counts["Workers killed"] or self._is_much_left():
            for fault in self.chance.sample([*faults, self.kill_a_worker], len(faults) + 1):
                self._wait_for_a_call()
                time.sleep(self.chance.uniform(0, 3 if self.flows > MUCH else 1))
                trace.note("faults", fault=fault.__name__)
                fault()
                self.counts[faults[fault]] += 1
                self._supervise()
        while self.saver.poll() is None or Token.objects.filter(due__isnull=False).exists():
            time.sleep(0.25)
            self._supervise()
        assert self.saver.returncode == 0, "the site could not save its invoices"
        return {
            "Flows": f"{self.flows:,} in {time.monotonic() - began:.0f} s",
            **dict(sorted(self.counts.items())),
            "Saves that the database refused": len(trace.read("refused saves")),
        }

    def crash_the_database(self):
        """Nothing else is touched until the clusters have taken up new work by themselves."""
        wait_for(lambda: len(trace.read("calls")) >= min(self.flows, 40))
        self.server.crash()
        connection.close()
        self.server.start()
        newest = Invoice.objects.latest("pk")
        awaited = newest.pk if int(newest.number) == self.flows - 1 else newest.pk + 1
        wait_for(lambda: any(call.record >= awaited for call in trace.read("calls")))
        self.counts["PostgreSQL crashed, with no restart of the workers"] += 1
        self.probes_at = time.monotonic() + PROBE_GRACE

    def kill_a_worker(self):
        self.site.signal(*self._any_worker(), signal.SIGKILL)

    def stop_a_worker(self):
        victim = self._any_worker()
        trace.note("stops", worker=victim[1])
        self.site.signal(*victim, signal.SIGSTOP)
        time.sleep(self.chance.uniform(*STOPPED_SECONDS))
        self.site.signal(*victim, signal.SIGCONT)

    def kill_a_cluster(self):
        self._restart(self.chance.randrange(len(self.clusters)))

    def terminate_a_cluster(self):
        """As in a rolling deployment: its successor starts while it finishes."""
        index = self.chance.randrange(len(self.clusters))
        self.clusters[index].send_signal(signal.SIGTERM)
        self.clusters[index] = self._start_cluster(index)

    def kill_the_site(self):
        if self.saver.poll() is None:
            kill_group(self.saver)
            self.saver = self._start_saver()

    def empty_the_broker(self):
        OrmQ.objects.all().delete()

    def delete_the_schedule(self):
        Schedule.objects.all().delete()

    def _is_much_left(self):
        return self.flows - ProcessInstance.objects.exclude(state="running").count() > MUCH

    def _wait_for_a_call(self):
        """So that a fault hits work, not a cluster that is still starting."""
        written, gives_up = _latest_write(), time.monotonic() + 4
        while _latest_write() == written and time.monotonic() < gives_up:
            time.sleep(0.1)

    def _supervise(self):
        """All that a supervisor does: restart what has died, and everything when the liveness check fails."""
        for index, cluster in enumerate(self.clusters):
            if cluster.poll() is not None:
                self._restart(index)
        now = time.monotonic()
        if now < self.probes_at:
            return
        progress = _latest_write()
        if progress != self.progress:
            self.progress, self.moved_at = progress, now
        assert now - self.moved_at < STANDSTILL, f"no call completed for {STANDSTILL} s"
        is_healthy = self.site.is_healthy(OVERDUE_AFTER=OVERDUE_AFTER)
        if not is_healthy:
            trace.note("restarts")
            for index in range(len(self.clusters)):
                self._restart(index)
        self.counts["Restarts by the liveness check"] += not is_healthy
        self.probes_at = time.monotonic() + (PROBE_EVERY if is_healthy else PROBE_GRACE)

    def _any_worker(self):
        index = self.chance.randrange(len(self.clusters))
        cluster, workers = wait_for(lambda: self._living(index))
        return cluster, workers[int(self.chance.random() * len(workers))]

    def _living(self, index):
        """`flows work` is its own worker, so a call may kill it at any time."""
        if self.clusters[index].poll() is not None:
            self._restart(index)
        workers = self.site.workers(self.clusters[index])
        return workers and (self.clusters[index], workers)

    def _restart(self, index):
        kill_group(self.clusters[index])
        self.clusters[index] = self._start_cluster(index)

    def _start_cluster(self, index):
        common = self.settings | {"flows": {"LEASE": f"PT{LEASE}S"}, "CLOCK_AHEAD": CLOCKS[index] if self.server else 0}
        return self.site.work(**common) if index else self.site.cluster(q=STUTTERING, **common)

    def _start_saver(self):
        per_second = min(max(self.flows // 12, 1), 80)
        script = f"from {workload.__name__} import save_invoices; save_invoices({self.flows}, {per_second})"
        return self.site.command("shell", "--no-imports", "-c", script)


def _latest_write():
    return LedgerEntry.objects.order_by("pk").last()
