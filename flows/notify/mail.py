"""Sends the mail of a `notify` step, to each recipient once however often the step is attempted."""

from __future__ import annotations

from dataclasses import dataclass, field
from smtplib import SMTPRecipientsRefused

from django.db.models import Model

from flows.db import clock
from flows.db.primary import atomic
from flows.engine.calls import claims, timeouts
from flows.engine.calls.claims import Claim
from flows.language.graph import Notify
from flows.models import HistoryEntry
from flows.notify.composing import Composer
from flows.notify.transport import Transport
from flows.records.rows import Rows
from flows.state import Refusals, Report

_CLOSING_SECONDS = 5
_FIRST_PERMANENT_REPLY = 500


@dataclass
class Progress:
    """How far one message has come. The message is offered to nobody who is listed here."""

    mailed: list[str] = field(default_factory=list)
    #: Those whom the server has refused for good.
    refused: Refusals = field(default_factory=dict)


def send(claim: Claim, call: Notify) -> Report:
    """Make one attempt, and return its report."""
    data = claim.token.data
    earlier = data.get("mailed", [])
    progress = Progress(list(earlier), dict(data.get("refused", {})))

    def store(*, has_failed: bool) -> None:
        """Commit at once, so that a worker that dies before it reports has not mailed in vain."""
        with atomic():
            is_held = claims.save_progress(claim, data | {"mailed": progress.mailed, "refused": progress.refused})
            # Otherwise the report names them.
            if (has_failed or not is_held) and (added := progress.mailed[len(earlier) :]):
                note(claim, mailed_note(added))

    with Mailer(claim, call) as mailer:
        try:
            mailer.send(Rows(), claim.record, claim.token.visit, progress)
        except Exception:
            if progress.mailed or progress.refused:
                store(has_failed=True)
            raise
        if not progress.mailed:
            return {"outcome": "skipped", "note": "Skipped: there is no address to send to."}
        store(has_failed=False)
    return {"outcome": "sent", "note": mailed_note(progress.mailed)}


def mailed_note(mailboxes: list[str]) -> str:
    return f"Mailed {', '.join(mailboxes)}."


def note(claim: Claim, message: str, code: int | None = None) -> None:
    """Add an entry to the instance's history."""
    HistoryEntry.objects.create(
        instance_id=claim.instance.pk,
        at=clock.moment(),
        kind=HistoryEntry.Kind.NOTED,
        step=claim.call.name,
        code=code,
        message=message,
    )


class Mailer:
    """Sends an attempt's messages over one connection, which it opens anew when that has failed."""

    def __init__(self, claim: Claim, call: Notify) -> None:
        self._claim = claim
        self._composer = Composer(claim, call)
        self._transport = Transport()

    def __enter__(self) -> Mailer:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def send(self, rows: Rows, row: Model | None, key: str, progress: Progress) -> None:
        """Send the message for the record or a fan-out's row, and add to `progress`. Raises if anyone is refused."""
        refused: Refusals = {}
        timeout, self._claim.row_timeout = self._claim.row_timeout, None
        if timeout:
            raise timeout
        try:
            with timeouts.time_limit(self._claim.time_limit):
                everyone = self._composer.recipients(rows, row)
                done = {*progress.mailed, *progress.refused}
                if to := [mailbox for mailbox in everyone if mailbox not in done]:
                    mailed, refused = self._transport.send(self._composer.message(rows, row, key, everyone, to))
                    progress.mailed += mailed
                    progress.refused |= {each: r for each, r in refused.items() if r[0] >= _FIRST_PERMANENT_REPLY}
        except Exception:
            self._close()
            raise
        # One who was refused earlier no longer counts if the record's address has been corrected.
        refused |= {mailbox: reply for mailbox, reply in progress.refused.items() if mailbox in everyone}
        if refused:
            raise SMTPRecipientsRefused({each: (code, text.encode()) for each, (code, text) in refused.items()})

    def _close(self) -> None:
        if self._transport.is_open:
            # What the server has accepted is sent, even if closing fails.
            timeouts.in_background(self._transport.close, wait=_CLOSING_SECONDS)
