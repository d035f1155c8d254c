"""Runs on a release. Leaves one parcel's instance in each state, and writes what it left to `left.json`."""

import json
import logging
import multiprocessing
import os
import time
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import DatabaseError, connection, connections
from django.test import override_settings
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.models import OrmQ, Schedule
from django_q.scheduler import scheduler

import errorcodes
import flows
from flows.models import ProcessInstance
from flows.testing import advance

from . import calls, rest, stored
from .flows import CLOSED
from .models import Contact, Parcel, pay, save

#: Long enough for this program to end first, and short enough for `after` to wait for. The lease is as long.
SOON = timedelta(seconds=20)
KILLED = 9

instances = {}


def start(name, process, **faults):
    for step, planned in faults.items():
        calls.planned[name, step] = planned
    instances[name] = flows.start(process, Parcel.objects.create(name=name), business_key=name)
    return instances[name]


def raising(error):
    def fault():
        raise error

    return fault


def succeed():
    pass


def die():
    os._exit(KILLED)


fail = raising(errorcodes.EngineError("The depot is closed.", code=CLOSED))
fail_for_good = raising(flows.PermanentError("The label is torn."))


def work():
    """Runs what is due, and the retries and timers of a few milliseconds that follow."""
    for _ in range(4):
        advance()
        time.sleep(0.03)


def work_until_killed():
    connections.close_all()
    worker = multiprocessing.get_context("fork").Process(target=advance)
    worker.start()
    worker.join()
    assert worker.exitcode == KILLED


def sweep():
    import_string(Schedule.objects.get().func)()


def leave_failures():
    start("completed", "Plain")
    start("retrying later", "Plain", pack=[raising(flows.RetryAfter(timedelta(hours=1)))])
    start("stalled", "Plain", pack=[fail, fail])
    start("routed", "Routed", pack=[fail])
    start("held", "Guarded", book=[fail])
    start("held too", "Guarded", book=[fail])
    work()
    flows.pause("Routed", "giveUp", by="operator", reason="Stocktaking.")
    start("paused", "Routed", pack=[fail])

    start("compensating", "Undone", rollBack=[succeed, fail_for_good])
    start("compensated", "Undone")
    start("aborted", "Undone", tidy=[fail_for_good])
    work()
    pay("compensating")
    pay("compensated")
    save("aborted", status="void")
    work()


def leave_external_work():
    for name in ("offered", "offered again", "locked"):
        start(name, "External")
    work()
    (failing,) = rest.fetch_and_lock("van", "offered again")
    rest.answer(failing, "failure", errorMessage="A flat tyre.", retries=4, retryTimeout=0)
    work()
    (locked,) = rest.fetch_and_lock("van", "locked")
    return locked


def leave_tasks():
    clerks, night = Group.objects.create(name="clerks"), Group.objects.create(name="night")
    ann, bob, leaver = (User.objects.create_user(name) for name in ("ann", "bob", "leaver"))
    clerks.user_set.add(ann, bob, leaver)
    for name in ("claimed", "approved", "abandoned"):
        start(name, "Approval")
    start("side path", "Reminded")
    start("stalled wait", "NightShift")
    work()
    flows.claim_task(instances["claimed"].tasks.get(), ann)
    flows.claim_task(instances["abandoned"].tasks.get(), leaver)
    flows.complete_task(instances["approved"].tasks.get(), ann, "approve")
    night.delete()
    sweep()
    work()


def leave_waits():
    start("nested", "Nested", pack=[fail_for_good], weigh=[fail_for_good])
    start("kept event", "Prepaid", pack=[fail_for_good])
    start("unread event", "Prepaid")
    start("secret", "Locker")
    start("erased secret", "Locker", open=[fail])
    start("dated", "Dated")
    save("dated", due=timezone.now() + timedelta(hours=5))
    start("old version", "Revised")
    start("migrated", "Revised")
    work()
    pay("kept event")
    pay("erased secret")
    flows.publish("""
        processes:
          - name: Revised
            record: Parcel
            steps:
              - { name: settle, kind: wait, args: { onCreate: Payment, via: parcel } }
              - { name: pack, kind: serviceTask, args: { delegate: work } }
    """)
    flows.migrate(instances["migrated"], steps={"pay": "settle"})
    work()


def leave_starts():
    Parcel.objects.create(name="triggered")
    instances["triggered"] = ProcessInstance.objects.for_record(save("triggered", note="trigger")).get()
    instances["keyed"] = flows.start("Plain", Parcel.objects.create(name="keyed"), idempotency_key="order-1")
    calls.planned["deleted", "forget"] = [fail_for_good]
    Parcel.objects.create(name="deleted", due="2031-05-06T07:08:09Z").delete()
    instances["deleted"] = ProcessInstance.objects.get(process="Deleted")
    work()


def leave_what_is_due_soon():
    # An operator's retry gives it three more attempts, and it has used one of those.
    start("retrying", "Hopeless", pack=[fail, fail, fail, raising(flows.RetryAfter(SOON))])
    work()
    flows.retry(instances["retrying"])
    start("timer", "Timed")
    work()


def leave_dead_workers():
    start("suspect", "Plain", pack=[die])
    with override_settings(FLOWS=settings.FLOWS | {"LEASE": "PT0.1S", "TIME_LIMIT": "PT1S"}):
        work_until_killed()
    time.sleep(1.2)
    work_until_killed()

    # The first fault fails the batch, so the step is taken by itself when the second kills the worker.
    start("died advancing", "Plain", gate=[raising(DatabaseError()), die])
    work_until_killed()

    parcel = start("fan-out", "Announced", **{"c@example.com": [die]}).record
    Contact.objects.bulk_create(Contact(parcel=parcel, email=f"{name}@example.com") for name in "abcd")
    work_until_killed()

    # One batch, whose worker dies in the third call, before it has read the first two reports.
    start("reported", "Locker")
    start("reported failure", "Plain", pack=[fail])
    start("running", "Plain", pack=[die])
    work_until_killed()


def leave_what_no_worker_has_seen():
    start("ready", "Plain")
    pay("unread event")
    User.objects.filter(username="leaver").update(is_active=False)
    sweep()
    scheduler()


def main():
    # Each planned failure would print a traceback.
    logging.disable()
    User.objects.create_superuser("operator")
    leave_failures()
    locked = leave_external_work()
    leave_tasks()
    leave_waits()
    leave_starts()
    leave_what_is_due_soon()
    leave_dead_workers()
    leave_what_no_worker_has_seen()

    ids = {name: instance.pk for name, instance in instances.items()}
    stored.check(ids)
    left = {
        "ids": ids,
        "keys": {name: stored.keys(pk) for name, pk in ids.items()},
        "calls": {name: len(calls.received(name)) for name in ids},
        "messages": list(OrmQ.objects.values_list("pk", flat=True)),
        "locked": locked,
        "shown": rest.everything(),
    }
    Path("left.json").write_text(json.dumps(left))
    print(f"Left {len(ids)} instances and {len(left['messages'])} queued messages on {connection.vendor}.")
