"""Wakes a worker when a commit has made work. A message only says "look": what there is to do is in the database."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction

from flows.db import clock
from flows.db.primary import alias, connection
from flows.models import Heartbeat
from flows.models.workers import Beat
from flows.worker import process, q2

logger = logging.getLogger("flows")

#: Work that falls due later than this needs no message, since workers look for themselves before then.
_HORIZON = 2 * q2.POLL
#: A message that has woken nobody by then may have been lost, so it no longer keeps another from being queued.
_QUEUED_SECONDS = 10.0
#: A worker that is woken now will still be looking later than this, so commits within it need not ask.
_TRUSTED_SECONDS = 0.01

_this_thread = threading.local()


def on_work_due(at: float, **kwargs: Any) -> None:
    if getattr(_this_thread, "is_muted", False) or at > clock.now() + _HORIZON:
        return
    state = vars(connection())
    generation = state.get("flows_wakeups", 0)

    def wake_once() -> None:
        # However many saves a transaction held, one look after its commit covers them all.
        if state.get("flows_wakeups", 0) != generation:
            return
        state["flows_wakeups"] = generation + 1
        if worker := process.current():
            worker.wake()
        elif not 0 <= time.monotonic() - state.get("flows_asked_at", 0) < _TRUSTED_SECONDS and q2.cluster_name():
            state["flows_asked_at"] = time.monotonic()
            _send()

    transaction.on_commit(wake_once, using=alias(), robust=True)


def _send() -> None:
    # Noted first, so that not every save waits for a broker that is down.
    if Heartbeat.beat(Beat.WAKEUP, unless_within=_QUEUED_SECONDS):
        try:
            q2.send_wakeup()
        except Exception:
            logger.warning("The broker did not take a message. Workers will find the work themselves.", exc_info=True)


@contextmanager
def muted() -> Iterator[None]:
    """For whoever runs the due work itself."""
    earlier, _this_thread.is_muted = getattr(_this_thread, "is_muted", False), True
    try:
        yield
    finally:
        _this_thread.is_muted = earlier
