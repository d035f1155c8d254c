"""A `notify` with `forEach`: one message for each row, with progress committed after each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from django.db.models import Model

from flows.db import clock
from flows.db.primary import atomic, rows_of
from flows.engine import cancelling, variables
from flows.engine.calls import claims, failures
from flows.engine.calls.claims import Claim
from flows.engine.calls.retries import Failure
from flows.engine.events.dispatching import dispatch
from flows.keys import key_of
from flows.language.graph import Event, FanOut, Notify
from flows.models import HistoryEntry
from flows.models.graphs import digest_of
from flows.notify.mail import Mailer
from flows.records import events, writes
from flows.records.rows import Changes, Rows
from flows.registry import concrete
from flows.state import Report

_CHUNK = 200
#: The history names this many failed rows, and counts the rest.
_MOST_NOTED = 100


def send(claim: Claim, call: Notify) -> Report:
    """Returns what goes into the attempt's report."""
    assert call.for_each is not None
    # A death that comes after some progress is not one more in a row.
    data = claim.token.data.copy()
    data.pop("streak", None)
    counts = data.get("counts", {"sent": 0, "skipped": 0, "failed": 0})
    with Mailer(claim, call) as mailer:
        for rows, row in _remaining(claim, call.for_each, data.get("after")):
            failure = None
            try:
                sent = mailer.send(rows, row, f"{claim.token.visit}.{digest_of(key_of(row))[:16]}")
                outcome = "sent" if sent else "skipped"
            except Exception as error:
                failure = failures.describe(error, variables.secrets(claim.process, claim.instance.vars))
                outcome = "failed"
            counts[outcome] += 1
            with atomic() if call.outcome or failure else nullcontext():
                if call.outcome:
                    stamp = f"failed: {failure.message}" if failure else outcome
                    _write(claim, row, {call.outcome: failures.cut(stamp, call.outcome.max_length)})
                if failure:
                    _tell_of(claim, row, failure, note=counts["failed"] <= _MOST_NOTED)
                if not claims.renew(claim, data=data | {"counts": counts, "after": key_of(row)}):
                    raise claims.lost(claim)
    return {"note": ", ".join(f"{count} {outcome}" for outcome, count in counts.items())}


def _write(claim: Claim, row: Model, changes: Changes) -> None:
    """Write the outcome. A model's own save() needs the row locked and read again, and an UPDATE does not."""
    rows = Rows()
    stored = rows.lock_one(concrete(type(row)), key_of(row)) if writes.needs_save(type(row), changes) else row
    if stored is not None:
        written = writes.write(rows, stored, changes, origin=claim.instance.pk)
        rows.flush()
        dispatch(written.events)


def _remaining(claim: Claim, fan_out: FanOut, after: Any) -> Iterator[tuple[Rows, Model]]:
    via: Any = fan_out.via
    children = rows_of(fan_out.model).filter(**{via.attname: getattr(claim.record, via.target_field.attname)})
    while chunk := list((children if after is None else children.filter(pk__gt=after)).order_by("pk")[:_CHUNK]):
        rows = Rows()
        if after is not None and _is_aborted(claim, rows):
            return
        for row in chunk:
            rows.add(row)
        for row in chunk:
            yield rows, row
        after = chunk[-1].pk


def _is_aborted(claim: Claim, rows: Rows) -> bool:
    """By a write that raised no event. The next advance cancels the instance."""
    registration, key = claim.process.record, claim.instance.record_key
    record = rows.load(registration.model, [key]).get(key) if registration else None
    return record is None or cancelling.reason_to_abort(claim.process, rows, record) is not None


def _tell_of(claim: Claim, row: Model, failure: Failure, *, note: bool) -> None:
    if note:
        HistoryEntry.objects.create(
            instance_id=claim.instance.pk,
            at=clock.moment(),
            kind=HistoryEntry.Kind.NOTED,
            step=claim.call.name,
            code=failure.code,
            message=f"The message for {row._meta.object_name} {row.pk} failed: {failure.message}",
        )
    dispatch(events.of_write(row, frozenset({Event.NOTIFY_FAILED})))
