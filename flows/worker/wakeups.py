"""Queues shifts. A message only says "look": what there is to do is in the database."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from django.conf import settings
from django.db import transaction

from flows.db import clock
from flows.db.primary import alias, connection
from flows.worker import places

logger = logging.getLogger("flows")

#: A shift keeps watch for work that falls due within this. The sweep sees to the rest, even if one is missed.
HORIZON = 90.0
#: No time limit of django-q2's, which would cut a step short; no second delivery; no stored result; never inline.
TASK_OPTIONS = {"timeout": -1, "ack_failure": True, "save": False, "sync": False, "cached": False}

#: A shift that is queued or running now will still look for work later than this, so commits within it need not ask.
TRUSTED_SECONDS = 0.01

_muted = ContextVar("muted", default=False)


def on_work_due(at: float, **kwargs: Any) -> None:
    if _muted.get() or at > clock.now() + HORIZON:
        return
    state = vars(connection())
    generation = state.get("flows_wakeups", 0)

    def wake_once() -> None:
        # However many saves a transaction held, one look after its commit covers them all.
        if state.get("flows_wakeups", 0) == generation:
            state["flows_wakeups"] = generation + 1
            if (now := time.monotonic()) > state.get("flows_trusted_until", 0):
                state["flows_trusted_until"] = now + TRUSTED_SECONDS
                wake()

    transaction.on_commit(wake_once, using=alias(), robust=True)


def wake() -> None:
    if not places.is_anyone_coming():
        queue_shift()


def queue_shift() -> None:
    # The place is committed first, as a broker outside the database may deliver at once.
    reserved = places.reserve()
    try:
        _send(reserved)
    except Exception:
        # Raised, it would cost a shift its claims. The place stays, so that not every save waits for a dead broker.
        logger.warning("The broker did not take a shift. The sweep will queue another.", exc_info=True)


def _send(reserved: str) -> None:
    from django_q.tasks import async_task

    with ExitStack() as stack:
        # Outside a transaction, the ORM broker closes the caller's connections.
        if broker_database := getattr(settings, "Q_CLUSTER", {}).get("orm"):
            stack.enter_context(transaction.atomic(using=broker_database))
        async_task("flows.worker.shifts.run", reserved, q_options=dict(TASK_OPTIONS))


@contextmanager
def muted() -> Iterator[None]:
    """For whoever runs the due work itself."""
    reset = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(reset)
