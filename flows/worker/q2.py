"""All that knows django-q2: its messages, its Schedule, and the worker that runs in each of its processes."""

from __future__ import annotations

import gc
import logging
import math
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import time
from contextlib import ExitStack
from importlib import import_module
from queue import Empty
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections, router, transaction
from django.db.models import QuerySet
from django.utils import timezone

from flows import conf
from flows.worker import sweep
from flows.worker.process import Worker

logger = logging.getLogger("flows")

#: How often a worker looks for work without being told to. So flows need neither the broker nor the cluster's queue.
POLL = 1.0

_WAKEUP_TASK, _SWEEP_TASK = "flows.worker.shifts.run", "flows.worker.sweep.run"
#: No time limit of django-q2's, no second delivery, no stored result, and never inline.
_TASK_OPTIONS = {"timeout": -1, "ack_failure": True, "save": False, "sync": False, "cached": False}
#: A cluster is wedged when a task has waited this long for an idle worker that cannot get the queue's lock.
_WEDGED_SECONDS = 10.0
#: A process with calls under way is not recycled before this age, or those that are finishing theirs would pile up.
_SHORTEST_LIFE = 60.0
#: Values of the timer that a worker shares with the sentinel. At zero it is replaced without being waited for, as
#: after a timeout. The sign tells the two apart.
_RECYCLED, _REPLACE_NOW = -2.0, -0.0

#: The event that the sentinel is stopped by. It is found before a fork, and inherited.
_stop_event: Any = None
#: Never closed or collected here, since their sockets are still the parent's.
_inherited: list[Any] = []


def cluster_name() -> str | None:
    """The cluster that runs flows, or None if none does."""
    name: str | None = conf.setting("CLUSTER")
    return (conf.main_cluster() if name == "" else name) if apps.is_installed("django_q") else None


def connect() -> None:
    from django_q.signals import post_spawn

    post_spawn.connect(_on_spawn)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_forget_pools)


def send_wakeup() -> None:
    from django_q.tasks import async_task

    with ExitStack() as stack:
        # Outside a transaction, the ORM broker closes the caller's connections.
        if broker_database := getattr(settings, "Q_CLUSTER", {}).get("orm"):
            stack.enter_context(transaction.atomic(using=broker_database))
        async_task(_WAKEUP_TASK, q_options=_TASK_OPTIONS | {"cluster": cluster_name()})


def install_schedule() -> None:
    """Keep exactly one Schedule for the sweep, on the cluster that runs flows. Every sweep does this too."""
    if not apps.is_installed("django_q"):
        return
    from django_q.models import Schedule

    # Never a replica, whose late answer would add a second one.
    schedules: Any = QuerySet(Schedule, using=router.db_for_write(Schedule)).filter(func=_SWEEP_TASK)
    first = schedules.order_by("pk").first() if cluster_name() else None
    schedules.exclude(pk=first.pk if first else 0).delete()
    # Its shortest period is a minute, but the scheduler looks every 30 s. So it is made due for each look.
    values = {"cluster": cluster_name(), "next_run": timezone.now()}
    if first:
        schedules.update(**values)
    elif cluster_name():
        options = repr({"q_options": _TASK_OPTIONS})
        schedules.create(
            name="flows: sweep", func=_SWEEP_TASK, kwargs=options, schedule_type=Schedule.MINUTES, minutes=1, **values
        )


def _before_fork() -> None:
    global _stop_event
    cluster, this = sys.modules.get("django_q.cluster"), vars(multiprocessing.current_process())
    if _stop_event is None and cluster and this.get("_target") is cluster.Sentinel:
        _stop_event = this["_args"][0]
        logging.getLogger("django-q").addFilter(_explain_replacement)
        # Workers then start sooner, and share the memory. A full collection would stall each and unshare its pages.
        import_module("flows.language.compiler")
        gc.collect()
        gc.freeze()


def _forget_pools() -> None:
    """django-q2 closes only the connections that are in use, and not those that wait in Django's pool."""
    for database in connections.all(initialized_only=True):
        pools = getattr(database, "_connection_pools", {})
        if database.alias in pools:
            _inherited.append((pools.pop(database.alias), database.connection))
            database.connection = None


def _explain_replacement(record: logging.LogRecord) -> bool:
    """In the sentinel, which would report a worker that asked to be replaced as one that has timed out."""
    for child in multiprocessing.active_children() if record.levelno == logging.CRITICAL else ():
        timer = getattr(child, "timer", None)
        if child.name in str(record.msg) and timer and timer.value == 0 and math.copysign(1, timer.value) < 0:
            record.msg = f"recycled worker {child.name}, which is finishing its calls"
            record.levelno, record.levelname = logging.INFO, "INFO"
    return True


def _on_spawn(**kwargs: Any) -> None:
    from django_q.conf import Conf

    if cluster_name() == Conf.CLUSTER_NAME:
        _Host().start()


class _Host:
    """Runs a worker beside django-q2's task loop, and decides when that loop ends."""

    def __init__(self) -> None:
        from django_q.conf import Conf

        self._tasks, _results, self._timer, *_rest = vars(multiprocessing.current_process())["_args"]
        self._sentinel = os.getppid()
        self._worker = Worker(
            poll=POLL, sweep=sweep_and_schedule, sweep_after=1.5 * sweep.SECONDS, must_stop=self._must_stop
        )
        self._take = self._tasks.get
        self._site_tasks = 0
        # Recycling is done here instead, where our own messages do not count and calls do not delay it.
        self._recycle, self._max_rss, Conf.RECYCLE, Conf.MAX_RSS = Conf.RECYCLE, Conf.MAX_RSS, 0, None

    def start(self) -> None:
        self._tasks.get = self._next_task
        multiprocessing.util.Finalize(None, self._finish, exitpriority=100)
        self._worker.start()

    def _next_task(self) -> Any:
        """Wait for a task without holding the queue's lock. A worker that died holding it would wedge the cluster."""
        worker, waiting_since = self._worker, time.monotonic()
        worker.set_other_work(False)
        while not self._should_leave():
            if not self._tasks._reader.poll(0):
                worker.is_host_wedged = False
                self._tasks._reader.poll(POLL)
                waiting_since = time.monotonic()
                continue
            try:
                task = self._take(block=False)
            except Empty:
                self._note_wait(time.monotonic() - waiting_since)
                continue
            worker.is_host_wedged = False
            if task != "STOP" and task["func"] not in (_WAKEUP_TASK, _SWEEP_TASK):
                self._site_tasks += 1
                worker.set_other_work(True)
            return task
        return "STOP"

    def _note_wait(self, seconds: float) -> None:
        if seconds > _WEDGED_SECONDS and not self._worker.is_host_wedged:
            logger.error("This django-q2 cluster is wedged: its tasks do not run. Flows go on. Restart it.")
            self._worker.is_host_wedged = True
        time.sleep(min(max(seconds, 0.001), POLL))

    def _should_leave(self) -> bool:
        if self._must_stop():
            # The tasks that the cluster has fetched run first, and then the sentinel says when to go, if it lives.
            return os.getppid() != self._sentinel
        if not (self._worker.needs_replacing or self._is_due_for_recycling()):
            return False
        self._worker.stop()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._timer.value = _RECYCLED if self._worker.join(0.25) else _REPLACE_NOW
        return True

    def _is_due_for_recycling(self) -> bool:
        from django_q.conf import resource

        worker = self._worker
        has_worked = self._site_tasks or worker.calls.finished
        is_large = self._max_rss and resource and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >= self._max_rss
        is_due = 0 < (self._recycle or 0) <= self._site_tasks or (has_worked and is_large)
        return bool(is_due) and (not worker.calls.claims() or time.monotonic() - worker.started_at > _SHORTEST_LIFE)

    def _must_stop(self) -> bool:
        # Not `is_set`, which takes a lock that a worker might die holding.
        return os.getppid() != self._sentinel or bool(_stop_event and not _stop_event._flag._semlock._is_zero())

    def _finish(self) -> None:
        """As the process exits. After a task's timeout the sentinel would terminate it, with the calls under way."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._worker.set_other_work(False)
        self._worker.stop()
        self._worker.join()


def sweep_and_schedule() -> None:
    install_schedule()
    sweep.sweep()
