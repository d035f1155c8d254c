"""What an event means to a running instance: an abort, the end of a wait, or a date to read again.

An abort is carried out at once, under the record's lock that the writer holds. The rest is left as a token for the
instance's next batch, so that saving a row which points at the record takes no lock and waits for nobody.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from flows import signals
from flows.engine import cancelling
from flows.engine.batch import Batch
from flows.engine.claims import Claim
from flows.engine.happenings import DATE_WRITTEN, Happening
from flows.engine.steps import timers
from flows.language.graph import Event, EventWait, Process
from flows.models import Token, bulk, clock
from flows.models.tokens import TokenState
from flows.records.provisional import Provisional
from flows.records.rows import Rows


class News(NamedTuple):
    instance_id: int
    process: Process
    happening: Happening
    #: The foreign key from the happening's row to the instance's record; blank if it is the record.
    via: str


class Abort(NamedTuple):
    reason: str
    #: Whether `abortOn`'s own step follows. After a delete it does not.
    runs_then: bool = False


@dataclass
class Calling:
    """The delegate that is running here. An abort that it brings on its own instance waits for its report."""

    claim: Claim
    is_atomic: bool
    aborts: list[tuple[Provisional, Abort]] = field(default_factory=list)

    def __enter__(self) -> None:
        self._reset = calling.set(self)

    def __exit__(self, *error: object) -> None:
        calling.reset(self._reset)

    def carry_out_aborts(self) -> None:
        for write, own in self.aborts:
            if write.stands:
                abort({self.claim.instance.pk: own})


calling: ContextVar[Calling | None] = ContextVar("calling", default=None)


def listened_for(process: Process) -> set[tuple[str, str, str]]:
    """What the process's running instances must hear of: model, event, and the foreign key to the record."""
    heard = {(wait.source.label, wait.event.value, wait.via.name if wait.via else "") for wait in _waits(process)}
    if process.record and process.abort_on:
        heard.add((process.record.label, Event.TRANSITION.value, ""))
    if process.record and _reads_dates(process):
        heard |= {(process.record.label, event, "") for event in (Event.UPDATE.value, DATE_WRITTEN)}
    return heard


def tell(all_news: list[News], rows: Rows) -> None:
    now, aborts, messengers = clock.now(), {}, []
    for news in all_news:
        if reason := _abort_reason(news, rows):
            aborts[news.instance_id] = reason
        else:
            messenger = {"instance_id": news.instance_id, "state": TokenState.EVENT.value, "due": now, "since": now}
            messenger["data"] = {"own": news.happening.origin == news.instance_id}
            messengers += [messenger | {"step": step} for step in _concerned(news, rows)]
    abort(aborts)
    if bulk.insert(Token, messengers):
        signals.work_due.send(Token, at=now)


def abort(aborts: dict[int, Abort]) -> None:
    here = calling.get()
    if here and here.is_atomic and here.claim.instance.pk in aborts:
        here.aborts.append((Provisional(), aborts.pop(here.claim.instance.pk)))
    if not aborts:
        return
    batch = Batch()
    for run in batch.lock(aborts.keys(), with_records=False):
        (reason, runs_then), abort_on = aborts[run.instance.pk], run.process.abort_on
        if run.instance.is_live:
            cancelling.cancel(run, reason, then=abort_on.then if abort_on and runs_then else None)
    batch.save()


def _abort_reason(news: News, rows: Rows) -> Abort | None:
    abort_on = news.process.abort_on
    if abort_on and not news.via and Event.TRANSITION in news.happening.events and not news.process.defect:
        row = news.happening.row(rows)
        if row is not None and (reason := cancelling.reason_to_abort(news.process, rows, row)):
            return Abort(reason, runs_then=True)
    return None


def _concerned(news: News, rows: Rows) -> Iterator[str]:
    """The waits that the news ends. A blank stands for the timers that read a date."""
    happening, here = news.happening, calling.get()
    writers = (happening.origin, here and here.claim.instance.pk)
    # A wait for any change at all to the record is not a wait for one that the flow makes itself.
    is_own = not news.via and news.instance_id in writers
    for wait in _waits(news.process):
        if (
            (wait.source.label, wait.via.name if wait.via else "") == (happening.source.label, news.via)
            and wait.event in happening.events
            and (happening.matches(wait.when, rows) if wait.when else not is_own)
        ):
            yield wait.name
    if not news.via and happening.events & {Event.UPDATE, DATE_WRITTEN} and _reads_dates(news.process):
        yield ""


@lru_cache(maxsize=512)
def _waits(process: Process) -> list[EventWait]:
    return [step for step in process.steps.values() if isinstance(step, EventWait)]


@lru_cache(maxsize=512)
def _reads_dates(process: Process) -> bool:
    return any(timer.until for step in process.steps.values() for timer in timers.timers_of(step))
