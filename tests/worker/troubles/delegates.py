"""Each call leaves a line in the trace, which stays, and a ledger entry, which stays only if its attempt commits."""

import asyncio
import multiprocessing
import os
import re
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from django.db import close_old_connections, connection, connections, transaction
from django.db.models import Func, TextField
from django.utils import timezone, translation

import flows
from tests.shop.models import Customer, Invoice, LedgerEntry
from tests.worker.troubles import trace

#: No hang outlasts this, so a process that a broken test leaves behind is not busy for ever.
LONGEST_HANG = 300


def register():
    flows.delegate(act)
    flows.delegate(name="act_outside", atomic=False)(act_outside)
    flows.delegate(call_then_write)
    flows.delegate(name="another")(call_then_write)
    flows.delegate(name="not_thread_safe", at_once=1)(call_then_write)
    flows.delegate(await_then_write)
    flows.delegate(refund)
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


def call_then_write(step):
    """In the order that the manual advises: it reads, does the deed, and only then writes."""
    Customer.objects.in_bulk([1, 2])
    act_outside(step)
    LedgerEntry.objects.create(name=f"{step.record.pk} {step.name}", key=step.idempotency_key)


async def await_then_write(step):
    trace.note("calls", record=step.record.pk, step=step.name, key=step.idempotency_key, attempt=step.attempt)
    if step.record.reference == "block the loop":
        time.sleep(LONGEST_HANG)
    try:
        while step.record.reference == "hang" or (
            step.record.reference == "hold" and not trace.flag("release").exists()
        ):
            await asyncio.sleep(0.1)
    except asyncio.CancelledError:
        trace.note("cancellations")
        raise
    await LedgerEntry.objects.acreate(name=f"{step.record.pk} {step.name}", key=step.idempotency_key)
    if step.record.reference == "fail":
        fail(step)


def refund(step):
    trace.note("refunds", record=step.record.pk, undoes=step.undoes, unknown=step.outcome_unknown)


def die(step=None):
    os.kill(os.getpid(), signal.SIGKILL)


def dies_once(invoice):
    if not trace.read("gates"):
        trace.note("gates")
        die()


def dies_if_told(invoice):
    if invoice.reference == "die":
        die()
    if invoice.reference == "hang":
        trace.note("gates")
        time.sleep(LONGEST_HANG)
    if invoice.reference == "exit":
        sys.exit(1)
    if invoice.reference == "ask the other database":
        with connections["other"].cursor() as cursor:
            cursor.execute("SELECT 1")
        # As if the server had dropped it.
        connections["other"].connection.close()
    if invoice.reference == "dawdle":
        time.sleep(0.8)


def hold(step):
    gives_up = time.monotonic() + LONGEST_HANG
    while not trace.flag("release").exists() and time.monotonic() < gives_up:
        time.sleep(0.1)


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


def hang_in_a_socket(step):
    """Deaf until the test lets it go, and then it tries to write."""
    ours, theirs = socket.socketpair()
    threading.Thread(target=lambda: (hold(step), theirs.close()), daemon=True).start()
    with suppress(BaseException):
        ours.recv(1)
        time.sleep(0.1)
    try:
        LedgerEntry.objects.create(name=f"{step.record.pk} late")
    except BaseException as error:
        trace.note("late writes", refusal=type(error).__name__)


def spin(step):
    # In a function of its own: Python 3.13 skips a `finally` when the loop that ends its `try` is interrupted.
    def loop(ends):
        while time.monotonic() < ends:
            pass

    try:
        loop(time.monotonic() + LONGEST_HANG)
    finally:
        trace.note("spins")


def keep_the_gil_once(step):
    if len(trace.read("calls", key=step.idempotency_key)) == 1:
        re.match(r"(a+)+b", "a" * 34)


TENANT = ContextVar("tenant", default=None)


@contextmanager
def tenant_of(step):
    TENANT.set(step.record.pk)
    # Its attempt must fail all the same.
    with suppress(ConnectionError):
        yield


@contextmanager
def noting_failed_statements(step):
    """From here on, note each statement that the server refuses, and so writes in its log."""
    import psycopg

    execute = psycopg.Cursor.execute

    def noting(cursor, query, *args, **kwargs):
        try:
            return execute(cursor, query, *args, **kwargs)
        except psycopg.Error:
            trace.note("failed statements", query=str(query))
            raise

    psycopg.Cursor.execute = noting
    yield


def look_and_litter(step):
    other = connections["other"]
    seen = [translation.get_language(), timezone.get_current_timezone_name(), TENANT.get(), other.connection is None]
    trace.note("surroundings", record=step.record.pk, seen=seen)
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    TENANT.set("litter")
    other.ensure_connection()


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


def update_elsewhere(run):
    def deed(step):
        try:
            run(step)
        except Exception as error:
            raise ConnectionError(error) from None
        fail(step)

    return deed


def undo_part(step):
    with suppress(ConnectionError), transaction.atomic():
        LedgerEntry.objects.create(name=f"{step.record.pk} undone")
        fail(step)


def read_in_chunks(step):
    for invoice in Invoice.objects.filter(pk=step.record.pk).select_for_update().iterator():
        Invoice.objects.filter(pk=invoice.pk).update(note="seen")


def hang_while_reading(step):
    for _invoice in Invoice.objects.iterator(chunk_size=1):
        time.sleep(LONGEST_HANG)


def read_slowly(step):
    Invoice.objects.filter(pk=step.record.pk).values_list(Sleep(LONGEST_HANG)).get()


class Sleep(Func):
    function, output_field = "pg_sleep", TextField()


def keep_a_secret(step):
    step.vars["password"] = "correct horse"
    hold(step)


def on_commit(step):
    transaction.on_commit(lambda: trace.note("commits", state=step.instance.tokens.values_list("state").first()))


DEEDS = {
    "close connections": lambda step: (close_old_connections(), connection.close()),
    "hang in a socket": hang_in_a_socket,
    "hang after commit": lambda step: transaction.on_commit(lambda: time.sleep(LONGEST_HANG)),
    "hang while reading": hang_while_reading,
    "read slowly": read_slowly,
    "keep a secret": keep_a_secret,
    "keep the GIL once": keep_the_gil_once,
    "litter": look_and_litter,
    "on commit": on_commit,
    "read in chunks": read_in_chunks,
    "set local path": lambda step: sql("SET LOCAL search_path = pg_catalog"),
    "set local role": lambda step: sql("SET LOCAL ROLE pg_monitor"),
    "set session path": lambda step: sql("SET search_path = pg_catalog"),
    "spin": spin,
    "undo part": undo_part,
    "update in a thread": update_elsewhere(lambda s: ThreadPoolExecutor().submit(s.update, note="kept").result()),
    "update in asyncio.run": update_elsewhere(lambda step: asyncio.run(step.aupdate(note="kept"))),
    "save in a thread": update_elsewhere(lambda step: ThreadPoolExecutor().submit(save_note, step).result()),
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


def save_note(step):
    step.record.note = "kept"
    step.record.save()


def wedge():
    """A task that does to its cluster what a worker's death at the wrong moment does."""
    multiprocessing.current_process()._args[0]._rlock.acquire()
    trace.note("wedges")
    die()


def save_an_invoice():
    Invoice.objects.create()


def other_task():
    """One of the site's own django-q2 tasks."""
    trace.note("other", live=flows.models.ProcessInstance.objects.live().count())
