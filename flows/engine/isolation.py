"""Finds the step to blame when a batch has failed or killed its worker, by committing each step by itself.

The token is marked first, in a commit of its own. A mark that outlives its lease is a death at that step.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from flows.db import clock
from flows.engine import batch_transaction, interpreter
from flows.engine.batch import Batch
from flows.engine.calls import retries
from flows.engine.run import Run
from flows.exceptions import WorkerLost
from flows.models import Token

_AFTER_A_LOSS = 32


class _Mark(NamedTuple):
    instance_id: int
    token_id: int
    was_due: float | None
    leased_until: float


def is_needed(runs: list[Run], now: float) -> bool:
    return any("marks" in token.data and token.due and token.due <= now for run in runs for token in run.tokens)


def advance(instance_ids: Collection[int]) -> None:
    for token_id in Token.objects.filter(due__lte=clock.now(), instance_id__in=instance_ids).values_list(
        "pk", flat=True
    ):
        _advance_token(token_id)


def advance_longest_due() -> None:
    """For a worker that may replace a dead one: what killed that is still at the head of the queue."""
    due = Token.objects.filter(due__lte=clock.now()).order_by("due")
    advance(list(due.values_list("instance_id", flat=True)[:_AFTER_A_LOSS]))


def _advance_token(token_id: int) -> None:
    while mark := _mark(token_id):
        batch = Batch(in_worker=True)
        try:
            with batch_transaction.transaction(batch):
                batch_transaction.move_due(batch, [run for run, _token in _unmark(batch, mark)], only=token_id)
        except Exception as error:
            if not batch_transaction.is_connected():
                raise
            _handle_failure(mark, error)
            return
        if not batch.pending.history:
            return


def _mark(token_id: int) -> _Mark | None:
    batch = Batch(in_worker=True)
    with batch_transaction.transaction(batch):
        for run, token in _with_token(batch.take(Token.objects.filter(pk=token_id, due__lte=batch.now), 1), token_id):
            deaths, was_due = token.data.get("marks", 0), token.due
            if deaths >= retries.MOST_DEATHS:
                token.forget("marks")
                interpreter.stall(run, token, WorkerLost(f"The worker died or stopped at this step {deaths} times."))
                return None
            token.data, token.due = token.data | {"marks": deaths + 1}, batch.now + batch.settings.lease
            return _Mark(run.instance.pk, token_id, was_due, token.due)
    return None


def _unmark(batch: Batch, mark: _Mark) -> list[tuple[Run, Token]]:
    """Empty if someone has moved the token meanwhile."""
    found = _with_token(batch.lock([mark.instance_id], with_records=False), mark.token_id)
    for _run, token in found:
        token.forget("marks")
        # A server may round the floats that it sends.
        if abs((token.due or 0) - mark.leased_until) < 0.001:
            token.due = mark.was_due
    return [(run, token) for run, token in found if token.due is not None and token.due <= batch.now]


def _handle_failure(mark: _Mark, error: Exception) -> None:
    batch = Batch(in_worker=True)
    # Giving up on the instance's lock would leave the mark, to be counted as a death.
    with batch_transaction.transaction(batch, lock_wait=0):
        for run, token in _unmark(batch, mark):
            interpreter.put_off_or_stall(run, token, error)


def _with_token(runs: list[Run], token_id: int) -> list[tuple[Run, Token]]:
    return [(run, token) for run in runs for token in run.tokens if token.pk == token_id]
