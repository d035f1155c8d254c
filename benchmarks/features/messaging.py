"""Messages: what sending and delivering cost, with few and with many instances waiting."""

from __future__ import annotations

import flows
from benchmarks.features.bench import Bench, analyze, milliseconds, show
from flows.db import bulk, clock
from flows.models import Message, ProcessInstance, Token
from flows.models.messages import address_of
from flows.testing import advance
from tests.support import publish

_SENT = 200


def messages(bench: Bench) -> None:
    publish("settled wait: message: settled, into: payment", head="record: Invoice\nvars: [{name: payment}]")
    for waiting in (1000, 100_000):
        bench.start(waiting - Token.objects.count())
        _begin_waiting()
        _measure(bench, waiting)


def _begin_waiting() -> None:
    """Leave each new token as a worker would. Workers would take far longer than the measurement does."""
    tokens = list(Token.objects.filter(awaits=None).only("instance_id"))
    keys = dict(ProcessInstance.objects.values_list("pk", "business_key"))
    for token in tokens:
        token.awaits = address_of("settled", keys[token.instance_id])
        token.state, token.due, token.since = "waiting", None, clock.now()
    writes = bulk.Writes()
    writes.update(Token, ("awaits", "state", "due", "since"), tokens)
    writes.send()
    analyze()


def _measure(bench: Bench, waiting: int) -> None:
    keys = iter(ProcessInstance.objects.live().order_by("?").values_list("business_key", flat=True)[:1000])

    def send() -> None:
        flows.send("settled", next(keys), {"status": "paid"})

    show(f"`send`, {waiting:,} waiting", milliseconds(send, _SENT))
    show(f"deliver those and end their waits, each, {waiting:,} waiting", milliseconds(advance) / (_SENT + 1))
    show(f"`send`, deliver and end one wait, {waiting:,} waiting", milliseconds(lambda: (send(), advance()), 50))
    assert not Message.objects.untaken().exists()
    body = {"name": "settled", "payload": {"status": "paid"}}
    through_rest = milliseconds(lambda: bench.post("/api/flows/messages/", body | {"key": next(keys)}), 100)
    show(f"send, REST, {waiting:,} waiting", through_rest)
    advance()
