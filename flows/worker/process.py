"""One worker: all that a process runs, in the background, to take its share of the flows."""

from __future__ import annotations

import faulthandler
import gc
import logging
import os
import threading
import time
from collections.abc import Callable

from flows import conf
from flows.db import clock
from flows.db.pool import Pool, Use
from flows.engine.calls import claims
from flows.models import Heartbeat, ProcessDefinition
from flows.models.definitions import graph_of
from flows.models.workers import Beat
from flows.worker.blocked import BlockedSteps
from flows.worker.calls import CallThreads
from flows.worker.dispatcher import Dispatcher
from flows.worker.threads import Threads, WatchedThread

logger = logging.getLogger("flows")

_TICK = 0.05
_BEAT_SECONDS = 5.0
_COMPILED_AT_START = 50
#: The process asks to be replaced when it has left more threads behind than this, or one for ten leases.
_MOST_ABANDONED = 100
_SHORTEST_FREEZE = 10.0
_COLLECT_EVERY = 20_000
_STDERR = 2

_running: Worker | None = None


def current() -> Worker | None:
    """This process's worker, if it has one."""
    return _running if _running and _running.pid == os.getpid() else None


class Worker:
    def __init__(
        self,
        *,
        poll: float,
        sweep: Callable[[], object],
        sweep_after: float,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """It looks for work every `poll` seconds, and sweeps when nobody has for `sweep_after`."""
        self.pid, self.started_at = os.getpid(), time.monotonic()
        self._sweep, self._sweep_after, self._must_stop = sweep, sweep_after, must_stop
        self._lease = conf.seconds(conf.setting("LEASE"))
        self._pool = Pool(conf.setting("CONNECTIONS"))
        self._threads = Threads(self._pool)
        self.calls = CallThreads(self._threads, conf.setting("CONCURRENCY"), self.wake)
        self._blocked = BlockedSteps(self.calls, self.wake)
        self._dispatcher = Dispatcher(self.calls, poll=poll, on_blocked=self._blocked.add)
        self._sweeping = threading.Lock()
        self._freeze_timer = threading.Lock()
        self._has_other_work = False
        #: Set by whoever hosts the worker, for the health check.
        self.is_host_wedged = False

    def start(self) -> None:
        global _running
        _running = self
        # A batch keeps thousands of objects alive for a moment, and collecting among them frees nothing.
        gc.set_threshold(max(gc.get_threshold()[0], _COLLECT_EVERY))
        threading.Thread(target=self._watch, name="flows-watch", daemon=True).start()
        self._threads.start("flows-dispatcher", Use.ENGINE, self._dispatch, resume=self._dispatcher.run)
        self._threads.start("flows-leases", Use.ENGINE, self._keep_alive)
        self._threads.start("flows-blocked", Use.OPEN_ENDED, self._blocked.run, resume=self._blocked.run)

    def wake(self, *, by_message: bool = False) -> None:
        self._dispatcher.wake(by_message=by_message)

    def sweep(self) -> None:
        """Begin a sweep on a thread of its own, unless one is under way."""

        def run(thread: WatchedThread) -> None:
            try:
                self._sweep()
            except Exception:
                logger.warning("The sweep failed.", exc_info=True)
            finally:
                thread.database.end_call()
                self._sweeping.release()

        if self._sweeping.acquire(blocking=False):
            self._threads.start("flows-sweep", Use.OPEN_ENDED, run)

    def stop(self) -> None:
        """Begin no more calls. Those under way go on."""
        self.calls.stop()
        self._blocked.stop()
        self._dispatcher.is_stopping = True
        self.wake()

    def join(self, timeout: float | None = None) -> bool:
        """Wait until the calls under way have ended, and their flows have moved on. Returns whether they have."""
        return self._dispatcher.has_stopped.wait(timeout) and self._blocked.has_stopped.wait(timeout)

    @property
    def needs_replacing(self) -> bool:
        """Abandoned threads cannot be killed, so only a new process is rid of them."""
        now, abandoned = time.monotonic(), self._threads.abandoned
        return (
            len(abandoned) > _MOST_ABANDONED
            or any(now - thread.abandoned_at > 10 * self._lease for thread in abandoned)
            or any(now - thread.abandoned_at > self._lease for thread in self.calls.blocking_threads())
        )

    def set_other_work(self, has_some: bool) -> None:
        """While the process runs a task of the site's, it is never ended for being frozen."""
        with self._freeze_timer:
            self._has_other_work = has_some
            if has_some:
                faulthandler.cancel_dump_traceback_later()

    def _dispatch(self, thread: WatchedThread) -> None:
        try:
            # Compiling takes a moment, which is better spent now than when a retry falls due.
            for digest in ProcessDefinition.objects.current().values_list("digest", flat=True)[:_COMPILED_AT_START]:
                graph_of(digest)
        except Exception:
            logger.warning("A new worker could not read the definitions.", exc_info=True)
        self._dispatcher.run(thread)

    def _watch(self) -> None:
        """Enforce time limits, and notice when to stop. This thread never waits for the database."""
        armed_at = 0.0
        while True:
            try:
                self._threads.enforce_limits()
            except RuntimeError:
                logger.exception("No thread could be started to take over from one that has passed its time limit.")
            if not self._dispatcher.is_stopping and self._must_stop():
                self.stop()
            with self._freeze_timer:
                if time.monotonic() - armed_at > 1 and not self._has_other_work:
                    # C code that keeps the GIL stops every thread. This timer needs no GIL: it prints where they
                    # are and ends the process, which makes the hang a death, and deaths have a cap.
                    seconds, armed_at = max(2 * self._lease, _SHORTEST_FREEZE), time.monotonic()
                    faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)
            time.sleep(_TICK)

    def _keep_alive(self, thread: WatchedThread) -> None:
        """Renew the leases, and tell the health check that this worker is at work."""
        beat_at = -_BEAT_SECONDS
        while True:
            try:
                claims.renew(self.calls.claims())
                if time.monotonic() - beat_at >= _BEAT_SECONDS:
                    beat_at = time.monotonic()
                    self._beat()
            except Exception:
                logger.warning("A worker could not renew its leases.", exc_info=True)
                thread.database.end_call()
            time.sleep(min(self._lease / 6, 1))

    def _beat(self) -> None:
        clock.read()
        self._pool.close_idle()
        if time.monotonic() - self._dispatcher.looked_at < 12 * _BEAT_SECONDS:
            Heartbeat.beat(Beat.WORKER, unless_within=_BEAT_SECONDS / 2)
        if self.is_host_wedged:
            Heartbeat.beat(Beat.WEDGE)
        if not self._dispatcher.is_stopping and Heartbeat.beat(Beat.SWEEP, unless_within=self._sweep_after):
            self.sweep()
