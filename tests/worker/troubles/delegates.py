"""Each call leaves a line in the trace, which stays, and a ledger entry, which stays only if its attempt commits."""

import os
import signal
import time
from contextlib import suppress

from django.db import connection

import flows
from tests.shop.models import Invoice, LedgerEntry
from tests.support import wait_until
from tests.worker.troubles import trace

#: No hang outlasts this, so a process that a broken test leaves behind is not busy for ever.
LONGEST_HANG = 300


def register():
    flows.delegate(act)
    flows.delegate(name="act_outside", atomic=False)(act_outside)
    flows.gate(Invoice, status="paid")(dies_once)
    flows.gate(Invoice, status="rejected")(dies_if_told)


def act(step):
    """Writes, and then does what the record's `reference` says, unless the step has `fields: {calm: true}`."""
    LedgerEntry.objects.create(name=f"{step.record.pk} {step.name}", key=step.idempotency_key)
    act_outside(step)


def act_outside(step):
    trace.note("calls", record=step.record.pk, step=step.name, key=step.idempotency_key, attempt=step.attempt)
    if step.record.reference and not step.fields.get("calm"):
        DEEDS[step.record.reference](step)


def die(step=None):
    os.kill(os.getpid(), signal.SIGKILL)


def dies_once(invoice):
    if not trace.read("gates"):
        trace.note("gates")
        die()


def dies_if_told(invoice):
    if invoice.reference == "die":
        die()


def hold(step):
    wait_until(trace.flag("release").exists, LONGEST_HANG)


def hold_once(step):
    if len(trace.read("calls", key=step.idempotency_key)) == 1:
        hold(step)


def fail(step):
    raise ConnectionError("The partner is down.")


def fail_twice(step):
    if step.attempt <= 2:
        fail(step)


def hang_in_a_query(step):
    with connection.cursor() as cursor:
        cursor.execute(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000000000)"
            " SELECT count(*) FROM n"
        )


def hang_deaf(step):
    for _ in range(LONGEST_HANG):
        with suppress(BaseException):
            time.sleep(1)


DEEDS = {
    "dawdle": lambda step: time.sleep(0.2),
    "die": die,
    "fail": fail,
    "fail twice": fail_twice,
    "hang": lambda step: time.sleep(LONGEST_HANG),
    "hang deaf": hang_deaf,
    "hang in a query": hang_in_a_query,
    "hold": hold,
    "hold once": hold_once,
}


def other_task():
    """One of the site's own django-q2 tasks."""
    trace.note("other", live=flows.models.ProcessInstance.objects.live().count())
