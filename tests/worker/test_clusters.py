"""Flows and the site's own tasks, side by side in a real qcluster."""

import signal
import time

from django_q.models import OrmQ, Schedule
from django_q.tasks import async_task

from flows.operations.health import health
from tests.support import publish
from tests.worker.support import (
    PATIENCE,
    on_one_database,
    outcomes,
    publish_call,
    start,
    wait_for,
    wait_for_call,
    wait_for_end,
    wait_for_idle,
)
from tests.worker.troubles import trace

pytestmark = on_one_database

TASKS = "tests.worker.troubles.delegates"
SENT = ("sent", None, 1, 1)


def run_a_task():
    before = len(trace.read("other"))
    async_task(f"{TASKS}.other_task")
    wait_for(lambda: len(trace.read("other")) > before)


def test_the_sites_tasks_run_at_once_and_once_beside_hung_calls_and_outlive_a_timeout(site):
    publish_call(delegate="call_then_write")
    invoices = start(*["hold"] * 24)
    site.cluster(q={"workers": 1, "timeout": 1, "retry": 3, "recycle": 1})
    wait_for(lambda: len(trace.read("calls")) == 24)
    run_a_task()
    async_task("time.sleep", 30, ack_failure=True)
    wait_for(lambda: "after timeout" in site.log.read_text())
    run_a_task()
    wait_for_idle()
    trace.flag("release").touch()
    wait_for_end()
    assert (outcomes(invoices), len(trace.read("other"))) == ([SENT] * 24, 2)


def test_a_worker_that_is_replaced_finishes_its_calls_beside_its_successor(site):
    publish_call(delegate="call_then_write")
    publish_call("timeLimit: PT0.2S", delegate="not_thread_safe", name="Hangs")
    (held,) = start("hold")
    start("hang", process="Hangs")
    site.workers(site.cluster(flows={"LEASE": "PT2S"}, q={"workers": 1}), at_least=2)
    run_a_task()
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes([held]) == [SENT]
    assert "is finishing its calls" in site.log.read_text()
    assert "CRITICAL" not in site.log.read_text()


def test_an_idle_cluster_is_not_recycled_and_a_working_one_is(site):
    cluster = site.cluster(q={"recycle": 1, "max_rss": 1})
    site.workers(cluster, at_least=2)
    publish("rest wait: after: PT1H")
    start("")
    wait_for_idle()
    time.sleep(2)
    assert len(trace.read("workers")) == 2
    run_a_task()
    wait_for(lambda: len(trace.read("workers")) == 3)


def test_killing_idle_workers_does_not_wedge_their_cluster(site):
    cluster = site.cluster()
    for worker in site.workers(cluster, at_least=2):
        time.sleep(0.5)
        site.signal(cluster, worker, signal.SIGKILL)
    run_a_task()
    cluster.send_signal(signal.SIGTERM)
    assert cluster.wait(PATIENCE) == 0


def test_flows_go_on_in_a_wedged_cluster_and_the_health_check_says_that_it_is(site):
    publish_call()
    site.cluster(q={"workers": 1})
    async_task(f"{TASKS}.wedge")
    wait_for(lambda: trace.read("wedges"))
    invoices = start("", "")
    wait_for_end()
    assert outcomes(invoices) == [SENT] * 2
    wait_for(lambda: health().q2_wedged)
    assert not site.is_healthy()
    assert "django-q2 is wedged" in site.log.read_text()


def test_flows_and_their_sweep_stay_on_their_own_cluster(site):
    publish("call: delegate: act", head="trigger: {onCreate: Invoice}")
    options = {"cluster_name": "main", "workers": 1, "ALT_CLUSTERS": {"reports": {}, "flows": {}}}

    def clusters(*names, flows):
        started = [site.cluster(flows=flows, q=options, environment={"Q_CLUSTER_NAME": name}) for name in names]
        async_task(f"{TASKS}.save_an_invoice", cluster="reports")
        return started

    main, reports = clusters("main", "reports", flows={})
    assert wait_for(lambda: trace.read("calls"))[0].cluster == main.pid
    wait_for(Schedule.objects.filter(cluster="main").exists)
    wait_for_idle()
    assert {task.function for task in trace.read("tasks", cluster=reports.pid)} == {f"{TASKS}.save_an_invoice"}

    for cluster in (main, reports):
        cluster.send_signal(signal.SIGTERM)
        cluster.wait(PATIENCE)
    *_others, own = clusters("main", "reports", "flows", flows={"CLUSTER": "flows"})
    assert wait_for(lambda: trace.read("calls")[1:])[0].cluster == own.pid


def test_with_no_cluster_nothing_is_queued_and_flows_work_sweeps(site, settings):
    settings.FLOWS = settings.FLOWS | {"CLUSTER": None}
    publish_call()
    (invoice,) = start("")
    assert not OrmQ.objects.exists()
    worker = site.command("flows", "work")
    wait_for_call(invoice)
    wait_for(lambda: not Schedule.objects.exists())
    worker.send_signal(signal.SIGINT)
    assert worker.wait(PATIENCE) == 0
    assert (outcomes([invoice]), OrmQ.objects.count()) == ([SENT], 0)
