"""The transaction of a worker's batch, with its time limits, and the moving of the tokens that it has picked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from errorcodes import EngineError
from flows.db import clock, transactions
from flows.db.transactions import bounded_atomic
from flows.engine import cancelling, gate_limits, interpreter, savepoints
from flows.engine.batch import Batch
from flows.engine.calls import timeouts
from flows.engine.events.dispatching import dispatch
from flows.engine.run import Run

#: Only the user's code, and locks that events need, can make a batch slow.
_TIME_LIMIT = 25.0
_LOCK_WAIT, _LOCK_WAIT_AFTER_A_SAVE = 0.5, 5.0


@contextmanager
def transaction(
    batch: Batch, recover: timeouts.Recover | None = None, *, lock_wait: float = _LOCK_WAIT, is_patient: bool = False
) -> Iterator[None]:
    """With a `lock_wait` of 0, only the time limit ends a wait for a lock. A patient batch waits for slow gates."""
    batch.rows.run_gate = gate_limits.run_patiently if is_patient else partial(gate_limits.run_briefly, recover)
    try:
        with timeouts.time_limit(_TIME_LIMIT, recover), bounded_atomic(_TIME_LIMIT, lock_wait=lock_wait):
            yield
            if batch.rows.has_saved and lock_wait:
                # Giving up on a lock now would run the models' code a second time.
                transactions.wait_for_locks(_LOCK_WAIT_AFTER_A_SAVE)
            dispatch(batch.save())
            if batch.rows.has_saved:
                savepoints.confine_commit_callbacks()
    except BaseException as error:
        if isinstance(error, Exception | timeouts.Interrupted) or timeouts.current_watch() is None:
            raise
        # Such as SystemExit in a gate, which would end the worker's thread.
        raise EngineError(f"The site's code raised {type(error).__name__}.") from error


def move_due(batch: Batch, runs: list[Run], *, only: int | None = None) -> None:
    """Move every due token as far as it goes, or `only` the one with this id by one step."""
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
    # Leases count from here: the batch may have waited for SQLite's write lock, or spent long in the site's code.
    elapsed = clock.now() - batch.now
    for claim in batch.claims:
        claim.token.due = (claim.token.due or batch.now) + elapsed
    suspects = [claim.token for claim in batch.claims if "suspect" in claim.token.data]
    for token in suspects:
        token.keep({"suspect": len(suspects)})
