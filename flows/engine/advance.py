"""A worker's first move: a batch of due tokens goes through the steps that call nothing, in one commit."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from django.db.models import QuerySet

import errorcodes
from flows.engine import cancelling, events, interpreter, limits, picks, retries
from flows.engine.batch import Batch
from flows.engine.claims import Claim
from flows.engine.run import Run
from flows.engine.transactions import bounded_atomic
from flows.language.graph import Call
from flows.models import Token
from flows.models.base import connection

logger = logging.getLogger("flows")

#: Only gates, and locks that events need, can make a batch slow.
_TIME_LIMIT = 25.0
_LOCK_WAIT = 0.5
_LOCK_NOT_AVAILABLE = "55P03"


@dataclass(frozen=True)
class Advanced:
    instances: int = 0
    claims: list[Claim] = field(default_factory=list)


def advance(size: int, reported: Collection[int] = ()) -> Advanced:
    """Move the instances whose calls this worker has just `reported`, then others, claiming at most `size` calls."""
    batch = Batch(in_worker=True, room=size)
    try:
        with _transaction(batch):
            runs = batch.admit(picks.due_in(reported, batch.now)) if reported else []
            if (room := size - sum(map(_will_call, runs))) > 0:
                runs += batch.admit(picks.longest_due(batch.now, room))
            _drive(batch, runs)
    except Exception:
        if not batch.runs or not _is_connected():
            raise
        logger.debug("A batch failed, so its instances go one by one.", exc_info=True)
        for token_id in _due(batch).filter(instance_id__in=batch.runs).values_list("pk", flat=True):
            _step_by_step(token_id)
        return Advanced(len(batch.runs))
    return Advanced(len(batch.runs), batch.claims)


@contextmanager
def _transaction(batch: Batch) -> Iterator[None]:
    with bounded_atomic(_TIME_LIMIT, lock_wait=_LOCK_WAIT), limits.time_limit(_TIME_LIMIT):
        yield
        events.dispatch(batch.save())


def _will_call(run: Run) -> bool:
    """A guess, so as not to pick up more new work than there is room for."""
    succeeded = [token for token in run.tokens if token.report and "failure" not in token.report]
    return any(isinstance(run.process.steps.get(run.step_of(token).next or ""), Call) for token in succeeded)


def _due(batch: Batch) -> QuerySet[Token]:
    return Token.objects.filter(due__lte=batch.now)


def _drive(batch: Batch, runs: list[Run], *, only: int | None = None) -> None:
    # A suspect must be claimed alone, so it has to come before any other claim.
    runs.sort(key=lambda run: not any("suspect" in token.data for token in run.tokens))
    free = set(batch.attach_records(runs))
    for run in runs:
        due = [t for t in run.tokens if t.due is not None and t.due <= batch.now and only in (None, t.pk)]
        if only is not None:
            run.arrivals.clear()
        if run in free:
            interpreter.drive(run, due, one_step=only is not None)
        else:
            for token in due:
                run.put_off(token)
    # A later run may have aborted an earlier one, whose call must then not be made.
    for claim in list(batch.claims) if batch.happenings else ():
        cancelling.abort_if_due(batch.runs[claim.instance.pk])


def _step_by_step(token_id: int) -> None:
    """Commit each step by itself, so that the one to blame is known and those before it are kept."""
    while True:
        batch = Batch(in_worker=True)
        try:
            with _transaction(batch):
                _drive(batch, batch.take(_due(batch).filter(pk=token_id), 1), only=token_id)
        except Exception as error:
            if not _is_connected():
                raise
            _blame(token_id, error)
            return
        if not batch.journal.history:
            return


def _blame(token_id: int, error: Exception) -> None:
    batch = Batch(in_worker=True)
    with _transaction(batch):
        for run in batch.take(_due(batch).filter(pk=token_id), 1):
            token = next((token for token in run.tokens if token.pk == token_id), None)
            if token is None:
                continue
            conflicts = token.data.get("conflicts", 0) + 1
            if getattr(error.__cause__, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
                run.put_off(token)
            elif errorcodes.is_conflict(error) and conflicts < retries.MOST_CONFLICTS:
                token.data = token.data | {"conflicts": conflicts}
                run.put_off(token)
            else:
                interpreter.stall(run, token, error)


def _is_connected() -> bool:
    """Django closes a connection that it could not roll back. That is the database's trouble, and no token's."""
    return connection().connection is not None
