"""For users' tests: run flows without a worker, skip time, make a step fail, and assert the path taken."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from unittest import mock

from django.conf import settings
from django.db.models import DateTimeField, F, Model
from django.test import TestCase

from flows.db import claim_queries, clock
from flows.db.primary import alias, connection
from flows.engine import isolation, lines
from flows.engine.advance import advance as advance_batch
from flows.engine.attempts import attempt as attempts
from flows.engine.calls import breakers
from flows.engine.calls.capacity import Capacity
from flows.engine.calls.claims import Claim
from flows.engine.limits import granting
from flows.engine.scheduling import Scheduler
from flows.models import (
    Breaker,
    HistoryEntry,
    Incident,
    Message,
    ProcessDefinition,
    ProcessInstance,
    Recount,
    Ticket,
    Token,
    Usage,
    UserTask,
)
from flows.models.history import Kind
from flows.operations import messages
from flows.worker import wakeups

__all__ = ["advance", "assert_path", "failing", "path_of"]

_BATCH = 64
_UNIX_TIMES = {
    Token: ("due", "since", "held_since", "limited_since", "blocked_since"),
    Breaker: ("opened", "probe_due"),
    Usage: ("until",),
    Recount: ("due",),
    Ticket: ("served",),
    Message: ("sent", "due", "taken"),
}


def advance(delta: timedelta = timedelta(0)) -> None:
    """Skip time, running in this process whatever falls due on the way, in order.

    Afterwards the stored times are moved back by as much, so skips add up and end with the test's data.
    """
    if delta < timedelta(0):
        raise ValueError(f"Time can only be skipped forward, not by {delta}.")
    seconds, skipped = delta.total_seconds(), 0.0
    with wakeups.muted(), clock.skipping() as skip:
        # Inside a TestCase, a turn that the test itself has ended is passed on by no commit.
        lines.tend()
        granting.tend()
        _run_due()
        while skipped < seconds:
            breakers.tend()
            due = claim_queries.queue_status().first_due
            stride = min(max(due - clock.now(), 0.001), seconds - skipped)
            skip(stride)
            skipped += stride
            messages.prune()
            _run_due()
    if seconds:
        _move_back(delta)


@dataclass
class PlannedFailures:
    #: How many attempts have been made to fail.
    count: int = 0


@contextmanager
def failing(
    step: str, *, times: int | None = None, error: BaseException | None = None, process: str | None = None
) -> Iterator[PlannedFailures]:
    """Within the block, the step's attempts fail in place of its call: the first `times` of each instance, or all."""
    _check_is_call(step, process)
    planned, by_instance = PlannedFailures(), dict[int, int]()

    def fail(claim: Claim) -> None:
        made = by_instance.get(claim.instance.pk, 0)
        if claim.call.name == step and process in (None, claim.process.name) and (times is None or made < times):
            by_instance[claim.instance.pk] = made + 1
            planned.count += 1
            raise error or RuntimeError(f"The test made {step} fail.")

    attempts.test_hooks.append(fail)
    try:
        yield planned
    finally:
        attempts.test_hooks.remove(fail)


def path_of(subject: Model) -> list[str]:
    """The steps that an instance, or a record's only instance, has left, in order."""
    entries = _instance_of(subject).history.exclude(outlet__in=["", "branch", "timeout"])
    return list(entries.values_list("step", flat=True))


def assert_path(subject: Model, *steps: str) -> None:
    """Fail unless `path_of(subject)` is these steps, showing where the instance is and what went wrong."""
    __tracebackhide__ = True
    instance = _instance_of(subject)
    taken = path_of(instance)
    if taken == list(steps):
        return
    lines = [f"{instance} took another path.", f"  expected: {' > '.join(steps)}", f"  taken:    {' > '.join(taken)}"]
    lines += [f"  now at:   {token.step}, {token.get_state_display()}" for token in instance.tokens.all()]
    faults = instance.history.filter(kind__in=[Kind.FAILED, Kind.STALLED, Kind.CANCELLED])
    lines += [f"  {' '.join(filter(None, [e.step, str(e.get_kind_display())]))}: {e.message}" for e in faults]
    raise AssertionError("\n".join(lines))


def _run_due() -> None:
    """Advance batches and make their calls until nothing is due."""
    scheduler, reported, in_test_case = Scheduler(), 0, connection().in_atomic_block
    while True:
        capacity = Capacity(_BATCH, suspects=1, is_threaded=False)
        with _commit_callbacks(in_test_case):
            advanced = advance_batch(scheduler, claim_queries.queue_status(), capacity, size=_BATCH, reported=reported)
            isolation.advance(advanced.to_isolate)
        if not advanced.moved:
            return
        for claim in advanced.claims:
            # As on a worker, a delegate's `close_old_connections()` leaves its transaction alone.
            with _commit_callbacks(in_test_case), mock.patch.object(connection(), "close_if_unusable_or_obsolete"):
                attempts.attempt(claim)
        reported = len(advanced.claims)


def _commit_callbacks(in_test_case: bool) -> AbstractContextManager[Any]:
    """Run commit callbacks where a worker would have committed, since inside a TestCase nothing commits."""
    return TestCase.captureOnCommitCallbacks(using=alias(), execute=True) if in_test_case else nullcontext()


def _move_back(delta: timedelta) -> None:
    """Move the engine's stored times into the past by `delta`."""
    seconds = delta.total_seconds()
    for model, names in _UNIX_TIMES.items():
        model._default_manager.update(**{name: F(name) - seconds for name in names})
    for dated in (ProcessInstance, HistoryEntry, Incident, UserTask):
        fields = [field.name for field in dated._meta.fields if isinstance(field, DateTimeField)]
        if settings.USE_TZ:
            dated.objects.update(**{name: F(name) - delta for name in fields})
            continue
        # Subtract in Unix time, row by row, as the clocks may have changed in between.
        for pk, *times in dated.objects.values_list("pk", *fields):
            earlier = [time and clock.moment(clock.instant(time) - seconds) for time in times]
            dated.objects.filter(pk=pk).update(**dict(zip(fields, earlier, strict=True)))
    ProcessInstance.objects.update(skipped_seconds=F("skipped_seconds") + seconds)


def _instance_of(subject: Model) -> ProcessInstance:
    if isinstance(subject, ProcessInstance):
        return subject
    instances = list(ProcessInstance.objects.for_record(subject))
    if len(instances) != 1:
        raise AssertionError(f"Expected one instance for {subject!r}, and found {list(map(str, instances)) or 'none'}.")
    return instances[0]


def _check_is_call(step: str, process: str | None) -> None:
    """Refuse a step that `failing` could never make fail, and suggest the nearest one that it could."""
    definitions = ProcessDefinition.objects.filter(name=process) if process else ProcessDefinition.objects.all()
    calls = {
        name
        for definition in definitions
        for name, node in definition.graph.steps.items()
        if (node.is_call or node.makes_undo_calls) and not node.is_external
    }
    if step not in calls:
        nearest = difflib.get_close_matches(step, calls, 1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"These do: {', '.join(sorted(calls)) or 'none'}."
        raise ValueError(f"No published step named {step!r} calls a delegate or sends mail. {hint}")
