"""Ends the worker's process when a call cannot be interrupted: it swallows every exception, or is stuck in C.

That turns a hang into a death, which has a cap, and django-q2 replaces the worker.
"""

from __future__ import annotations

import faulthandler

from flows import conf
from flows.engine.calls.claims import Claim

_STDERR = 2


class Watchdog:
    """Watches one hand of claims. They begin at nearly the same time, so those with one limit share a timer."""

    def __init__(self) -> None:
        self._limit: float | None = None

    def watch(self, claim: Claim) -> None:
        if claim.call.is_limited_by_row:
            # Its limit is for each message, so the whole has none.
            self.rest()
        elif claim.time_limit != self._limit:
            self._limit = claim.time_limit
            # This timer needs no interpreter lock, and it prints where the call was.
            seconds = claim.time_limit + conf.seconds(conf.setting("LEASE"))
            faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)

    def rest(self) -> None:
        if self._limit is not None:
            self._limit = None
            faulthandler.cancel_dump_traceback_later()
