"""What a worker does with any batch that it has picked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from flows.db.primary import connection, execute
from flows.db.transactions import bounded_atomic
from flows.engine import cancelling, interpreter, savepoints
from flows.engine.batch import Batch
from flows.engine.calls import timeouts
from flows.engine.events.dispatching import dispatch
from flows.engine.run import Run

#: Only gates, and locks that events need, can make a batch slow.
_TIME_LIMIT = 25.0
_LOCK_WAIT = 0.5


@contextmanager
def transaction(batch: Batch, *, lock_wait: float = _LOCK_WAIT) -> Iterator[None]:
    """With a `lock_wait` of 0, only the time limit ends a wait for a lock."""
    with bounded_atomic(_TIME_LIMIT, lock_wait=lock_wait), timeouts.time_limit(_TIME_LIMIT):
        yield
        if batch.rows.has_saved and lock_wait and connection().vendor == "postgresql":
            # Giving up on a lock now would run the models' code a second time.
            execute("SET LOCAL lock_timeout = '5s'")
        dispatch(batch.save())


def move_due(batch: Batch, runs: list[Run], *, only: int | None = None) -> None:
    """Move every due token as far as it goes, or `only` the one with this id by one step."""
    # A suspect must be claimed alone, so it has to come before any other claim.
    runs.sort(key=lambda run: not any("suspect" in token.data for token in run.tokens))
    free = set(batch.attach_records(runs))
    for run in runs:
        if savepoints.is_time_to_commit(batch):
            break
        due = [t for t in run.tokens if t.due is not None and t.due <= batch.now and only in (None, t.pk)]
        if only is not None:
            run.arrivals.clear()
        if run in free:
            interpreter.execute(run, due, one_step=only is not None)
        else:
            for token in due:
                run.defer(token)
    # A later run may have aborted an earlier one, whose call must then not be made.
    for claim in list(batch.claims) if batch.record_events else ():
        run = batch.runs[claim.instance.pk]
        run.record = batch.rows.catch_up(run.record)
        cancelling.abort_if_due(run)


def is_connected() -> bool:
    """Django closes a connection that it could not roll back. That is the database's trouble, and no token's."""
    return connection().connection is not None
