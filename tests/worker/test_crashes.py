"""Real processes that are killed, stopped, or hang."""

import signal
from textwrap import dedent

import pytest
from django.conf import settings

import flows
from errorcodes import Code
from flows.models import Incident, ProcessInstance
from tests.servers import kill_group
from tests.shop.models import Invoice
from tests.support import fresh, postgres_only, publish
from tests.worker.support import (
    PATIENCE,
    SHORT_LEASE,
    history,
    on_one_database,
    publish_call,
    start,
    wait_for,
    wait_for_call,
    wait_for_end,
    writes,
)
from tests.worker.troubles import trace


def test_a_site_killed_inside_a_save_leaves_neither_the_record_nor_its_instance(site):
    publish("call: delegate: act", head="trigger: {onCreate: Invoice}")
    script = dedent("""
        from django.db.models.signals import post_save
        from tests.shop.models import Invoice
        from tests.worker.troubles.delegates import die
        Invoice.objects.create(number="whole")
        post_save.connect(lambda **kwargs: die(), sender=Invoice, weak=False)
        Invoice.objects.create(number="cut off")
    """)
    assert site.command("shell", "--no-imports", "-c", script).wait(PATIENCE) == -signal.SIGKILL
    assert ProcessInstance.objects.get().record == Invoice.objects.get()
    assert Invoice.objects.get().number == "whole"


@postgres_only
def test_a_killed_clusters_call_runs_again_under_its_key_and_version_and_undoes_no_edit(site):
    publish_call()
    (invoice,) = start("hold once")
    cluster = site.cluster(flows=SHORT_LEASE, q={"workers": 1})
    first = wait_for_call(invoice)
    kill_group(cluster)
    publish("call: delegate: act", "voided: setField: status, value: void")
    invoice.note = "Edited while the call ran."
    invoice.save()

    site.cluster(q={"scheduler": False})
    wait_for_end()
    assert [(call.key, call.attempt) for call in trace.read("calls")] == [(first.key, 1)] * 2
    assert writes(invoice) == [first.key]
    assert (fresh(invoice).status, fresh(invoice).note) == ("sent", invoice.note)
    invoice.save()
    assert fresh(invoice).status == "sent"


@postgres_only
def test_a_worker_stopped_past_its_lease_commits_nothing_when_it_resumes(site):
    publish_call()
    (invoice,) = start("hold once")
    cluster = site.cluster(flows=SHORT_LEASE)
    first = wait_for_call(invoice)
    # By then another shift keeps watch.
    wait_for(lambda: any(task.at > first.at for task in trace.read("tasks")))
    site.signal(cluster, first.pid, signal.SIGSTOP)
    wait_for_end()
    before = history(invoice)

    trace.flag("release").touch()
    site.signal(cluster, first.pid, signal.SIGCONT)
    wait_for(lambda: "no longer waits for this attempt" in site.log.read_text())
    assert (writes(invoice), history(invoice), fresh(invoice).status) == ([first.key], before, "sent")


@postgres_only
def test_sigterm_lets_the_call_end_and_costs_no_attempt(site):
    publish_call()
    (invoice,) = start("hold")
    cluster = site.cluster()
    call = wait_for_call(invoice)
    cluster.send_signal(signal.SIGTERM)
    wait_for(lambda: "stopped pushing tasks" in site.log.read_text())
    trace.flag("release").touch()
    wait_for(lambda: "has stopped" in site.log.read_text())
    assert history(invoice)[-2:] == [("call", "succeeded", 1), ("sent", "passed", None)]
    assert writes(invoice) == [call.key]
    assert len(trace.read("calls")) == 1


@on_one_database
def test_a_finished_call_is_not_repeated_when_the_worker_dies_in_the_next_step(site):
    publish("call: delegate: act", "paid: setField: status, value: paid")
    (invoice,) = start("")
    site.cluster(q={"workers": 1})
    wait_for_end()
    assert "after death" in site.log.read_text()
    (call,) = trace.read("calls")
    assert (writes(invoice), fresh(invoice).status) == ([call.key], "paid")


def test_a_gate_that_kills_its_worker_every_time_ends_in_an_incident_and_its_neighbours_finish(site):
    publish("issued: setField: status, value: issued", "rejected: setField: status, value: rejected")
    invoices = start("", "", "die", "", "")
    site.cluster(flows={"LEASE": "PT0.5S"}, q={"workers": 1})
    wait_for(lambda: Incident.objects.exists() and ProcessInstance.objects.live().count() == 1)
    incident = Incident.objects.get()
    assert (incident.step, incident.code, incident.instance.record) == ("rejected", Code.WORKER_LOST, invoices[2])
    assert [fresh(invoice).status for invoice in invoices] == ["rejected"] * 2 + ["issued"] + ["rejected"] * 2

    Invoice.objects.update(reference="")
    flows.retry(incident)
    wait_for_end()
    assert fresh(invoices[2]).status == "rejected"


@pytest.mark.parametrize(
    ("deeds", "limit", "lease", "code", "calls"),
    [
        # The first death may have been any claim's fault. The next three count.
        pytest.param(["die"], "PT1M", "PT0.5S", Code.WORKER_LOST, 4, marks=postgres_only, id="dies"),
        pytest.param(["hang", "hang in a query"], "PT1.5S", "PT30S", Code.TIME_LIMIT, 1, id="hangs"),
    ],
)
def test_a_call_that_never_returns_ends_on_its_error_route_and_its_neighbours_finish(
    site, deeds, limit, lease, code, calls
):
    publish_call(f"timeLimit: {limit}")
    invoices = start("", "", *deeds, "", "")
    site.cluster(flows={"LEASE": lease}, q={"workers": 1})
    wait_for_end()
    for invoice in map(fresh, invoices):
        made = len(trace.read("calls", record=invoice.pk))
        outcome = invoice.status, invoice.failure_code, made, len(writes(invoice))
        assert outcome == (("failed", code, calls, 0) if invoice.reference else ("sent", None, 1, 1))


def test_a_call_that_swallows_its_time_limit_loses_its_worker(site):
    publish_call("timeLimit: PT0.5S")
    (invoice,) = start("hang deaf")
    site.cluster(flows=SHORT_LEASE, q={"workers": 1})
    wait_for(lambda: len(trace.read("calls")) > 1)
    assert "in hang_deaf" in site.log.read_text()
    assert ("call", "noted", None) in history(invoice)
    assert writes(invoice) == []


@postgres_only
def test_a_worker_calls_only_what_its_own_code_registers(site):
    publish("call: delegate: act")
    (invoice,) = start("")
    site.cluster(INSTALLED_APPS=settings.INSTALLED_APPS)
    incident = wait_for(Incident.objects.open().first)
    assert (incident.code, incident.instance.state) == (Code.MISSING_CODE, "stalled")
    assert "act" in incident.message
    assert writes(invoice) == []
