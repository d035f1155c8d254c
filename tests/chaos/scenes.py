"""Single faults, each on clusters of its own, with django-q2's and our default settings."""

import signal
import time
from itertools import pairwise

from django_q.models import OrmQ
from django_q.tasks import async_task

from tests.servers import kill_group
from tests.worker.support import (
    outcomes,
    publish_call,
    start,
    wait_for,
    wait_for_call,
    wait_for_end,
    writes,
)
from tests.worker.troubles import trace

RESUMES_WITHIN = 45


def wedged_cluster(site):
    """Flows go on in a wedged cluster, which fails the liveness check."""
    publish_call()
    _idle_clusters(site, 1)
    async_task("tests.worker.troubles.delegates.wedge", ack_failure=True)
    wait_for(lambda: trace.read("wedges"))
    began = time.monotonic()
    wait_for_end(*start(""))
    seconds = time.monotonic() - began
    assert seconds <= RESUMES_WITHIN, f"it took {seconds:.0f} s"
    wait_for(lambda: not site.is_healthy())
    return {"A flow in a wedged cluster ended after": f"{seconds:.1f} s, and the liveness check failed"}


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


def killed_busy_worker(site):
    """Every call of a worker that is killed with hundreds under way is made again, and none is charged."""
    publish_call(delegate="call_then_write")
    cluster = site.cluster(flows={"CONCURRENCY": 540}, q={"workers": 1})
    before, invoices = len(trace.read("calls")), start(*["hold"] * 400)
    wait_for(lambda: len(trace.read("calls")) == before + 400)
    site.signal(cluster, site.workers(cluster)[0], signal.SIGKILL)
    began = time.monotonic()
    trace.flag("release").touch()
    wait_for_end(*invoices)
    seconds = time.monotonic() - began
    assert outcomes(invoices) == [("sent", None, 2, 1)] * 400 and seconds <= 60, f"it took {seconds:.0f} s"
    return {"A killed worker's 400 calls were done after": f"{seconds:.1f} s"}


def _idle_clusters(site, count):
    # What the clusters of an earlier scene left when they were killed.
    OrmQ.objects.all().delete()
    clusters = [site.cluster() for _ in range(count)]
    for cluster in clusters:
        site.workers(cluster, at_least=2)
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
