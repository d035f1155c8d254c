"""A `notify` with `forEach`: one message for each row, with progress committed after each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from django.db.models import Model

from flows.db.primary import atomic, rows_of
from flows.engine import cancelling, variables
from flows.engine.calls import claims, failures
from flows.engine.calls.claims import Claim
from flows.engine.calls.retries import Failure
from flows.engine.events.dispatching import dispatch
from flows.engine.limits import granting
from flows.keys import key_of
from flows.language.graph import Event, FanOut, Notify
from flows.models.graphs import digest_of
from flows.notify.mail import Mailer, Progress, mailed_note, note
from flows.records import events, writes
from flows.records.rows import Changes, Rows
from flows.registry import concrete, registry
from flows.state import Report, TokenData

_CHUNK = 200
#: The history names this many failed rows, and counts the rest.
_MOST_NOTED = 100
#: How many recipients one entry of the history names.
_NAMED_AT_ONCE = 50
_OUTCOMES = ("sent", "skipped", "failed")


def send(claim: Claim, call: Notify) -> Report:
    """Make one attempt, from the row after the last one done, and return its report."""
    assert call.for_each is not None
    attempt = _Attempt(claim, call)
    try:
        with Mailer(claim, call) as mailer:
            for rows, row in _remaining(claim, call.for_each, attempt.data.get("after")):
                if claim.should_stop or not attempt.may_send():
                    raise claims.Stopped
                attempt.send(mailer, rows, row)
    except (Exception, claims.Stopped):
        attempt.name_recipients()
        raise
    attempt.name_recipients()
    return {"note": ", ".join(f"{attempt.data['counts'][outcome]} {outcome}" for outcome in _OUTCOMES)}


class _Attempt:
    def __init__(self, claim: Claim, call: Notify) -> None:
        self._claim, self._call = claim, call
        #: The token's data, as last committed.
        self.data = TokenData(counts=dict.fromkeys(_OUTCOMES, 0), unnamed=[]) | claim.token.data
        #: Whether a message has used what the limit last allowed. The claim itself allows one.
        self._has_used_slot = False

    def may_send(self) -> bool:
        return not (self._has_used_slot and self._claim.token.allowance) or granting.count_another(self._claim)

    def send(self, mailer: Mailer, rows: Rows, row: Model) -> None:
        claim, column, key = self._claim, self._call.outcome, key_of(row)
        earlier = self.data["mailed"] if self.data.get("mailedRow") == key else []
        progress, failure = Progress(list(earlier)), None
        try:
            mailer.send(rows, row, f"{claim.token.visit}.{digest_of(key)[:16]}", progress)
        except Exception as error:
            failure = failures.describe(error, variables.secrets(claim.process, claim.instance.vars))
        outcome = "failed" if failure else "sent" if progress.mailed else "skipped"
        self._has_used_slot = outcome != "skipped"
        # Set before it is stored, so that the history names them even if the claim is gone.
        self.data["unnamed"] = self.data["unnamed"] + progress.mailed[len(earlier) :]
        if progress.mailed and (column or failure):
            # The site's own code runs before the row is done. If that fails or dies, the message is not sent again.
            self.data = self._store({"mailed": progress.mailed, "mailedRow": key})
        counts = self.data["counts"] | {outcome: self.data["counts"][outcome] + 1}
        with atomic() if column or failure else nullcontext():
            if column:
                stamp = f"failed: {failure.message}" if failure else outcome
                _write(claim, row, {column: failures.cut(stamp, column.max_length)})
            if failure:
                _tell_of(claim, row, failure, is_noted=counts["failed"] <= _MOST_NOTED)
            done = self._store({"counts": counts, "after": key})
        self.data = done
        if len(self.data["unnamed"]) >= _NAMED_AT_ONCE:
            self.name_recipients()

    def name_recipients(self) -> None:
        """Move those who have been mailed from the token's data into the history."""
        if unnamed := self.data["unnamed"]:
            self.data["unnamed"] = []
            with atomic():
                claims.save_progress(self._claim, self.data)
                note(self._claim, mailed_note(unnamed))

    def _store(self, changes: TokenData) -> TokenData:
        data = self.data | changes
        if "after" in changes:
            # A death that comes after a row is done is not one more in a row.
            data.pop("streak", None)
        if not claims.save_progress(self._claim, data):
            raise claims.lost(self._claim)
        return data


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
    if source := registry.registration_of(fan_out.model):
        children = children.filter(source.not_deleted)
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
    """Whether a write that raised no event has aborted the instance. The next advance cancels it."""
    registration, key = claim.process.record, claim.instance.record_key
    assert registration is not None
    record = rows.load(registration.model, [key]).get(key)
    if record is None or registration.is_deleted(record):
        return True
    return cancelling.reason_to_abort(claim.process, rows, record) is not None


def _tell_of(claim: Claim, row: Model, failure: Failure, *, is_noted: bool) -> None:
    if is_noted:
        note(claim, f"The message for {row._meta.object_name} {row.pk} failed: {failure.message}", failure.code)
    dispatch(events.of_write(row, frozenset({Event.NOTIFY_FAILED})))
