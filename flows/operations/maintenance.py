"""The sweep's chores: pruning, merging attempt statistics, and finding abandoned tasks and vanished records."""

from __future__ import annotations

import logging
import time
from collections import defaultdict

from django.core.exceptions import ValidationError
from django.db import DatabaseError
from django.db.models import Exists, OuterRef, Q

from errorcodes import assign_codes
from flows import conf
from flows.db import bulk, clock
from flows.db.primary import atomic, rows_of
from flows.engine import cancelling
from flows.keys import key_text
from flows.models import (
    AttemptStatistic,
    Cursor,
    HistoryEntry,
    Incident,
    Message,
    ProcessInstance,
    Started,
    StartRequest,
    Token,
    UserTask,
)
from flows.operations.base import Progress, Target, for_each
from flows.registry import Registration, registry

logger = logging.getLogger("flows")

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
        with atomic():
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
    with atomic():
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
    for_each(at_task.filter(state=Token.State.WAITING), wake, None, None)


def cancel_for_vanished_records(*, for_seconds: float = 5.0) -> None:
    """Cancel the instances whose record was deleted unheard: by the database's own cascade, raw SQL or update().

    It walks the tokens, so its work grows with the live instances and not with the history or the users' tables.
    """
    cursor = Cursor.objects.filter(chore="vanished")
    began_after = after = cursor.values_list("after", flat=True).first() or 0
    stop = time.monotonic() + for_seconds
    while True:
        tokens = Token.objects.filter(instance_id__gt=after).order_by("instance_id")
        ids = list(tokens.values_list("instance_id", flat=True)[:_CHUNK])
        _cancel_vanished(ids)
        after = ids[-1] if len(ids) == _CHUNK else 0
        if not after or time.monotonic() >= stop:
            break
    if after != began_after:
        Cursor.objects.update_or_create(chore="vanished", defaults={"after": after})


def _cancel_vanished(ids: list[int]) -> None:
    def cancel(target: Target) -> None:
        if target.run.instance.is_live:
            cancelling.cancel(target.run, cancelling.RECORD_DELETED)

    instances = ProcessInstance.objects.filter(pk__in=bulk.among(ids))
    keys = defaultdict(set)
    for label, key in instances.values_list("record_model", "record_key"):
        keys[label].add(key)
    # A model that this code does not have says nothing about its records.
    for label in keys.keys() & registry.models.keys():
        source = registry.models[label]
        try:
            present = _stored(source, keys[label], source.not_deleted)
        except (DatabaseError, ValidationError, ValueError):
            logger.warning("The sweep could not look for deleted records of %s.", label, exc_info=True)
            continue
        if gone := keys[label] - present:
            # One that a delete has started works on the record's last values.
            orphans = instances.filter(record_model=label, record_key__in=gone).exclude(memory__has_key="snapshot")
            if orphans.live().exists():
                for_each(orphans.live(), cancel, None, None)
                # The key of a row that is gone for good may be used again, by another record.
                Started.objects.filter(record_model=label, record_key__in=gone - _stored(source, gone)).delete()


def _stored(source: Registration, keys: set[str], *conditions: Q) -> set[str]:
    rows = rows_of(source.model).filter(*conditions, pk__in=keys).order_by()
    return {key_text(source.model, pk) for pk in rows.values_list("pk", flat=True)}
