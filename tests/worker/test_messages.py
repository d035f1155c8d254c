"""Losing, repeating or refusing django-q2's messages changes only timing."""

from contextlib import contextmanager

from django.db import connection
from django.utils import timezone
from django_q.models import OrmQ, Schedule
from django_q.scheduler import scheduler

from flows.models import ProcessInstance
from flows.worker import wakeups
from tests.shop.models import Invoice
from tests.support import fresh, postgres_only, publish
from tests.worker.support import (
    on_one_database,
    publish_call,
    start,
    wait_for,
    wait_for_end,
    wait_for_idle,
    writes,
)
from tests.worker.troubles import trace


@contextmanager
def broker_down():
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE django_q_ormq RENAME TO mislaid")
        try:
            yield
        finally:
            cursor.execute("ALTER TABLE mislaid RENAME TO django_q_ormq")


def test_a_save_succeeds_while_the_broker_is_down_and_the_workers_find_its_work(site):
    publish("sent: setField: status, value: sent", head="trigger: {onCreate: Invoice}")
    Schedule.objects.all().delete()
    with broker_down():
        first = Invoice.objects.create()
    assert (ProcessInstance.objects.count(), OrmQ.objects.count()) == (1, 0)
    site.workers(site.cluster(), at_least=2)
    wait_for_end()
    wait_for(Schedule.objects.exists)
    wait_for(lambda: not OrmQ.objects.exists())

    with wakeups.muted():
        second = Invoice.objects.create()
    wait_for_end()
    # The cluster itself would not look at its schedules for 30 s.
    scheduler()
    wait_for(lambda: trace.read("tasks", function="flows.worker.sweep.run"))
    assert (fresh(first).status, fresh(second).status) == ("sent", "sent")
    wait_for(lambda: Schedule.objects.get().next_run <= timezone.now())


@postgres_only
def test_a_lost_message_does_not_end_the_watch_for_a_timer(site):
    publish("rest wait: after: PT2.5S", "sent: setField: status, value: sent")
    (invoice,) = start("")
    assert OrmQ.objects.all().delete()[0] == 1
    site.cluster(q={"scheduler": False})
    wait_for_end()
    assert fresh(invoice).status == "sent"


@on_one_database
def test_every_message_delivered_twice_repeats_no_call(site):
    publish_call()
    invoices = start(*[""] * 50)
    OrmQ.objects.create(**OrmQ.objects.values("key", "payload", "lock").get())
    site.cluster()
    wait_for_end()
    wait_for_idle()
    assert len(trace.read("tasks")) >= 2
    assert len(trace.read("calls")) == 50
    assert [len(writes(invoice)) for invoice in invoices] == [1] * 50
