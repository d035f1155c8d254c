"""Single faults, each on clusters of its own, with django-q2's and our default settings."""

import signal
import time
from itertools import pairwise

from django_q.models import OrmQ, Schedule

from flows.models import Place
from tests.servers import kill_group
from tests.support import fresh, publish, wait_until
from tests.worker.support import publish_call, start, wait_for, wait_for_call, wait_for_end, wait_for_idle, writes
from tests.worker.troubles import trace

RESUMES_WITHIN = 45
TIMER_SECONDS = 100


def wedged_cluster(site):
    """A wedged cluster fails the liveness check, and a restart mends it."""
    publish_call()
    (cluster,) = _idle_clusters(site, 1)
    # One of them holds the lock on django-q2's internal queue, and takes it to the grave.
    for worker in site.workers(cluster):
        site.signal(cluster, worker, signal.SIGKILL)
    (invoice,) = start("")
    wait_for(lambda: not site.is_healthy(OVERDUE_AFTER="PT2S"))
    assert fresh(invoice).status == "draft" and cluster.poll() is None, "the cluster was not wedged"
    kill_group(cluster)
    site.cluster()
    wait_for_end(invoice)
    assert site.is_healthy(OVERDUE_AFTER="PT2S"), "the check still fails after the restart"
    return {"A wedged cluster": "failed the liveness check; a restart mended it"}


def retries_on_time(site):
    """One-second retries are never early."""
    publish_call("retry: {count: 20, every: PT1S}")
    _idle_clusters(site, 1)
    (invoice,) = start("fail")
    wait_for_end(invoice)
    late = [later.at - earlier.at - 1 for earlier, later in pairwise(trace.read("calls", record=invoice.pk))]
    assert len(late) == 20 and min(late) >= 0, f"the retries were late by {late}"
    return {"20 `PT1S` retries, late by": f"{min(late) * 1000:.0f} to {max(late) * 1000:.0f} ms"}


def killed_worker(site):
    """A killed worker's step resumes."""
    (cluster,) = _idle_clusters(site, 1)
    seconds = _resumes_after(lambda call: site.signal(cluster, call.pid, signal.SIGKILL))
    return {"A killed worker's step resumed after": f"{seconds:.1f} s"}


def killed_cluster(site):
    """A killed cluster's step resumes in another."""
    clusters = {cluster.pid: cluster for cluster in _idle_clusters(site, 2)}
    seconds = _resumes_after(lambda call: kill_group(clusters[call.cluster]))
    return {"A killed cluster's step resumed in another after": f"{seconds:.1f} s"}


def distant_timer(site):
    """The sweep fires a timer that is too far off for a shift to watch, though its Schedule had been deleted."""
    publish("first: delegate: act", f"rest wait: after: PT{TIMER_SECONDS}S", "second: delegate: act")
    _idle_clusters(site, 1)
    Schedule.objects.all().delete()
    (invoice,) = start("")
    first = wait_for_call(invoice)
    wait_for_idle()
    assert time.time() < first.at + TIMER_SECONDS - 90, "a shift kept watch"
    (second,) = wait_until(lambda: trace.read("calls", record=invoice.pk, step="second"), 3 * TIMER_SECONDS)
    late = second.at - first.at - TIMER_SECONDS
    assert late >= 0, f"the timer was {-late} s early"
    return {f"A {TIMER_SECONDS} s timer, found by the sweep, late by": f"{late * 1000:.0f} ms"}


def _idle_clusters(site, count):
    # What the clusters of an earlier scene left when they were killed.
    Place.objects.all().delete()
    OrmQ.objects.all().delete()
    clusters = [site.cluster() for _ in range(count)]
    for cluster in clusters:
        site.workers(cluster, at_least=2)
    wait_for(lambda: any(trace.read("tasks", cluster=cluster.pid) for cluster in clusters))
    wait_for_idle()
    wait_for(lambda: not OrmQ.objects.exists())
    return clusters


def _resumes_after(kill):
    publish_call()
    (invoice,) = start("hold once")
    kill(wait_for_call(invoice))
    killed_at = time.time()
    wait_for_end(invoice)
    first, second = trace.read("calls", record=invoice.pk)
    seconds = second.at - killed_at
    assert (second.key, second.attempt, writes(invoice)) == (first.key, 1, [first.key]), "it was not the same attempt"
    assert seconds <= RESUMES_WITHIN, f"it took {seconds:.0f} s"
    return seconds
