"""Confines the failure of a write to its own step, once a worker's batch has begun to run models' own code.

A batch that fails is taken again step by step, which would run the other steps' save() and receivers a second time.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper

from flows.db.primary import atomic, connection
from flows.db.transactions import check_deferred_constraints
from flows.engine.calls import timeouts
from flows.engine.context import BatchContext
from flows.exceptions import TimeLimitExceeded

logger = logging.getLogger("flows")

#: Well inside the batch's own time limit.
_TIME_LIMIT = 15.0
#: Once it has spent this long on such writes, a batch leaves its other instances to the next.
_BATCH_SECONDS = 1.0


@contextmanager
def confining(batch: BatchContext) -> Iterator[None]:
    """Surround one write. If it fails, the transaction stays usable and `batch.confined` is the error."""
    batch.saving_since = batch.saving_since or time.monotonic()
    if not batch.rows.has_saved:
        # What the batch has written so far must not be blamed on this step.
        check_deferred_constraints()
    try:
        with atomic(), timeouts.time_limit(_TIME_LIMIT):
            yield
            check_deferred_constraints()
    except Exception as error:
        batch.confined = error
        raise


def confine_commit_callbacks() -> None:
    """Call it just before the commit. Django drops the callbacks after one that raises, and those are other flows'."""
    database = connection()
    if len(database.atomic_blocks) == 1:
        database.run_on_commit = [
            (savepoints, update_wrapper(partial(_call_and_log, callback), callback), robust)
            for savepoints, callback, robust in database.run_on_commit
        ]


def _call_and_log(callback: Callable[[], object]) -> None:
    try:
        callback()
    except TimeLimitExceeded:
        raise
    except Exception:
        logger.exception("The commit callback %r failed after a flow's write. The write stands.", callback)


def is_time_to_commit(batch: BatchContext) -> bool:
    return batch.saving_since is not None and time.monotonic() - batch.saving_since > _BATCH_SECONDS
