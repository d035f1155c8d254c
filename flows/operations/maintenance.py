"""The sweep's chores: pruning finished instances, merging attempt statistics, and reassigning abandoned tasks."""

from __future__ import annotations

import time
from collections import defaultdict

from django.db.models import Exists, OuterRef

from errorcodes import assign_codes
from flows import conf
from flows.db import bulk, clock, write_lock
from flows.db.primary import atomic
from flows.models import (
    AttemptStatistic,
    HistoryEntry,
    Incident,
    Message,
    ProcessInstance,
    StartRequest,
    Token,
    UserTask,
)
from flows.operations.base import Progress, Target, for_each

_CHUNK = 1000
_HOURS_KEPT_APART = 48


@assign_codes()
def prune(*, for_seconds: float = float("inf"), progress: Progress | None = None) -> int:
    """Delete the instances that ended longer ago than FLOWS["KEEP"], and return how many."""
    keep = conf.setting("KEEP")
    if keep is None:
        return 0
    # Keep those with a token: a cancelled instance may still have its `abortOn` step to run, or an incident there.
    finished = ProcessInstance.objects.filter(
        ~Exists(Token.objects.filter(instance=OuterRef("pk"))),
        ended_at__lt=clock.moment(clock.now() - conf.seconds(keep)),
    )
    pruned, after, stop = 0, 0, time.monotonic() + for_seconds
    while time.monotonic() < stop:
        with write_lock.held(), atomic():
            chunk = finished.filter(pk__gt=after).order_by("pk").select_for_update(skip_locked=True)
            ids = list(chunk.values_list("pk", flat=True)[:_CHUNK])
            if not ids:
                break
            for model in (HistoryEntry, Incident, UserTask, StartRequest):
                model.objects.filter(instance_id__in=bulk.among(ids)).delete()
            Message.objects.filter(kind=Message.Kind.EVENT, instance_id__in=bulk.among(ids)).delete()
            bulk.delete(ProcessInstance, ids)
        pruned, after = pruned + len(ids), ids[-1]
        if progress:
            progress(len(ids))
    return pruned


def merge_statistics() -> None:
    """Merge the statistics rows that count the same thing. Rows older than two days lose their hour."""
    oldest = int(clock.now() // 3600) - _HOURS_KEPT_APART
    names = ("process", "step", "outcome", "code", "bucket", "hour")
    with write_lock.held(), atomic():
        alike = defaultdict(list)
        for row in AttemptStatistic.objects.select_for_update(skip_locked=True).values_list(
            *names, "pk", "count", "seconds"
        ):
            alike[(*row[:5], row[5] if row[5] >= oldest else 0)].append(row[6:])
        merged = {key: rows for key, rows in alike.items() if len(rows) > 1}
        bulk.delete(AttemptStatistic, [pk for rows in merged.values() for pk, _count, _seconds in rows])
        bulk.insert(
            AttemptStatistic,
            [
                dict(zip(names, key, strict=True), count=sum(r[1] for r in rows), seconds=sum(r[2] for r in rows))
                for key, rows in merged.items()
            ],
        )


def reassign_abandoned_tasks() -> None:
    """Mark each abandoned task's token as due, so that a worker assigns it again or opens an incident."""

    def wake(target: Target) -> None:
        for token in target.run.tokens:
            if token.visit == target.visit and token.state == Token.State.WAITING:
                token.data, token.due = token.data | {"abandoned": True}, target.run.batch.now

    tasks = UserTask.objects.abandoned()
    at_task = Token.objects.filter(instance_id__in=tasks.values("instance_id"), visit__in=tasks.values("visit"))
    with write_lock.held():
        for_each(at_task.filter(state=Token.State.WAITING), wake, None, None)
