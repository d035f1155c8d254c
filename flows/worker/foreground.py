"""A worker without django-q2, for `manage.py flows work`."""

from __future__ import annotations

import logging
import math
import os
import signal
import sys
import time
from typing import Any

from django.db import connections

from flows.worker import q2, sweep
from flows.worker.process import Worker

logger = logging.getLogger("flows")

#: No message wakes it, so it looks often.
_POLL = 0.1
#: Before it restarts itself, it goes on working for up to the first, and then lets its calls end for up to the second.
_LONGEST_WAIT_FOR_QUIET, _LONGEST_PAUSE = 300.0, 15.0


def work() -> None:
    """Run until SIGTERM or SIGINT, and then until the calls under way have ended. A second signal ends it at once."""
    signalled: list[int] = []

    def on_signal(number: int, frame: Any) -> None:
        signalled.append(number)
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    connections.close_all()
    worker = Worker(poll=_POLL, sweep=q2.sweep_and_schedule, sweep_after=sweep.SECONDS)
    worker.start()
    needed_since = math.inf
    while not signalled:
        time.sleep(_POLL)
        needed_since = min(needed_since, time.monotonic()) if worker.needs_replacing else math.inf
        # No successor can work beside it, so it waits for a moment with no call under way.
        if time.monotonic() - needed_since >= (_LONGEST_WAIT_FOR_QUIET if worker.calls.claims() else 0):
            break
    worker.stop()
    worker.join(None if signalled else _LONGEST_PAUSE)
    if not signalled:
        logger.warning("The worker is restarting itself, to be rid of threads that hang.")
        os.execv(sys.executable, sys.orig_argv)
