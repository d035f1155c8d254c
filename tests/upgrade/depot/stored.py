"""Checks, in the release's own tables, that `before` has left each instance in the state that it is named for."""

import json

from django.db import connection
from django_q.models import OrmQ, Schedule

#: An instance's state and the keys of its memory, then each token's step, state and the keys of its data and report.
STATES = {
    "ready": "running; pack: ready",
    "completed": "completed",
    "retrying": "running; pack: retrying streak",
    "retrying later": "running; pack: retrying streak",
    "running": "running; pack: running",
    "suspect": "running; pack: running suspect",
    "died advancing": "running; done: ready marks",
    "fan-out": "running; tell: running after counts",
    "reported": "running; lock: reported at duration vars",
    "reported failure": "running; pack: reported at duration failure probe",
    "stalled": "stalled; pack: stalled streak",
    "routed": "completed failed",
    "held": "running; book: held streak",
    "held too": "running; book: held streak",
    "paused": "running failed; giveUp: paused error",
    "compensating": "stalled compensated failed undo; rollBack: stalled error streak undoes",
    "compensated": "completed compensated failed",
    "aborted": "cancelled compensated undo; tidy: stalled streak undoes",
    "offered": "running; ship: offered",
    "offered again": "running; ship: offered external streak",
    "locked": "running; ship: running external",
    "claimed": "running; review: waiting task",
    "approved": "running action; pay: waiting",
    "abandoned": "running; review: waiting abandoned task",
    "side path": "running; pay: waiting sideOf; review: waiting task timedOut",
    "stalled wait": "stalled; review: stalled abandoned task waitingSince",
    "nested": "stalled; inner: waiting; outer: waiting; pack: stalled streak; pay: waiting; weigh: stalled streak",
    "kept event": "stalled kept; pack: stalled streak",
    "unread event": "running; pay: event own; pay: waiting",
    "secret": "running; pay: waiting",
    "erased secret": "completed erased failed",
    "timer": "running; rest: waiting",
    "dated": "running; store: waiting until",
    "old version": "running; pay: waiting",
    "migrated": "running renamedWaits; settle: waiting",
    "triggered": "completed",
    "keyed": "completed",
    "deleted": "stalled snapshot; forget: stalled streak",
}


def select(query, *params):
    with connection.cursor() as cursor:
        cursor.execute(query, params)
        return cursor.fetchall()


def describe(instance):
    def line(*words, held):
        return " ".join([*words, *sorted(key for text in held for key in json.loads(text or "{}"))])

    ((state, memory),) = select("SELECT state, memory FROM flows_processinstance WHERE id = %s", instance)
    tokens = select("SELECT step, state, data, report FROM flows_token WHERE instance_id = %s", instance)
    return "; ".join([line(state, held=[memory]), *sorted(line(f"{t[0]}:", t[1], held=t[2:]) for t in tokens)])


def check(ids):
    found = {name: describe(pk) for name, pk in ids.items()}
    wrong = {name: found.get(name) for name in found | STATES if found.get(name) != STATES.get(name)}
    assert not wrong, f"These are in another state: {json.dumps(wrong, indent=4)}"
    assert {message.func() for message in OrmQ.objects.all()} == {"flows.worker.shifts.run", "flows.worker.sweep.run"}
    assert Schedule.objects.get().func == "flows.worker.sweep.run"


def keys(instance):
    """By step, the idempotency key of the visit that is under way."""
    return dict(select("SELECT step, visit FROM flows_token WHERE instance_id = %s AND visit <> ''", instance))
