"""Real processes that are killed, stopped, or hang."""

import signal
from textwrap import dedent

from django.conf import settings

import flows
from errorcodes import Code
from flows.models import HistoryEntry, Incident, ProcessInstance, Token
from tests.servers import kill_group
from tests.shop.models import Invoice
from tests.support import fresh, postgres_only, publish
from tests.worker.support import (
    PATIENCE,
    SHORT_LEASE,
    history,
    on_one_database,
    outcomes,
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
        from flows.signals import work_due
        from tests.shop.models import Invoice
        from tests.worker.troubles.delegates import die
        Invoice.objects.create(number="whole")
        work_due.connect(lambda **kwargs: die(), weak=False)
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
    site.signal(cluster, first.pid, signal.SIGSTOP)
    wait_for_end()
    before = history(invoice)

    trace.flag("release").touch()
    site.signal(cluster, first.pid, signal.SIGCONT)
    wait_for(HistoryEntry.objects.filter(message__startswith="It ended after the instance had.").exists)
    assert (writes(invoice), history(invoice)[:-1], fresh(invoice).status) == ([first.key], before, "sent")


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


@postgres_only
def test_a_call_that_kills_its_worker_ends_on_its_error_route_and_no_neighbour_is_charged(site):
    publish_call(delegate="call_then_write")
    first, killer, *others = start("dawdle", "die", "dawdle", "dawdle", "", "")
    site.cluster(flows={"LEASE": "PT0.5S"}, q={"workers": 1})
    wait_for_end()
    assert (fresh(killer).status, fresh(killer).failure_code, writes(killer)) == ("failed", Code.WORKER_LOST, [])
    assert [(fresh(invoice).status, len(writes(invoice))) for invoice in (first, *others)] == [("sent", 1)] * 5
    assert HistoryEntry.objects.filter(kind="failed").values("instance").distinct().count() == 1


def test_the_calls_of_a_killed_worker_all_run_again_together_and_none_is_charged(site):
    publish_call(delegate="call_then_write")
    invoices = start(*["hold"] * 400)
    cluster = site.cluster(flows={"LEASE": "PT3S", "CONCURRENCY": 540}, q={"workers": 1})
    wait_for(lambda: len(trace.read("calls")) == 400)
    site.signal(cluster, trace.read("calls")[0].pid, signal.SIGKILL)
    wait_for(lambda: len(trace.read("calls")) == 800)
    trace.flag("release").touch()
    wait_for_end()
    assert outcomes(invoices) == [("sent", None, 2, 1)] * 400
    assert not HistoryEntry.objects.filter(kind="failed").exists()


@on_one_database
def test_a_call_that_keeps_the_gil_loses_its_worker(site):
    publish_call()
    (invoice,) = start("keep the GIL once")
    site.cluster(flows=SHORT_LEASE, q={"workers": 1})
    wait_for_end()
    assert "in keep_the_gil_once" in site.log.read_text()
    assert outcomes([invoice]) == [("sent", None, 2, 1)]


@postgres_only
def test_a_worker_calls_only_what_its_own_code_registers(site):
    publish("call: delegate: act")
    (invoice,) = start("")
    site.cluster(INSTALLED_APPS=settings.INSTALLED_APPS)
    wait_for(Token.objects.filter(data__has_key="leftSince").first)
    assert not Incident.objects.exists()
    wait_for(lambda: Token.objects.update(data={"leftSince": 0}) and Incident.objects.exists())
    incident = Incident.objects.open().get()
    assert (incident.code, incident.instance.state) == (Code.MISSING_CODE, "stalled")
    assert "act" in incident.message
    assert writes(invoice) == []
