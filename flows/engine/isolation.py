"""Takes one token through one step in a transaction of its own, to find the step that makes a batch fail or die.

The token is first marked and leased, in a commit of its own. If the mark is still there when the lease ends, the worker
died during that step, and the third such death is an incident.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from flows.db import claim_queries, clock, transactions
from flows.db.claim_queries import QueueStatus
from flows.engine import batch_transaction, interpreter
from flows.engine.batch import Batch
from flows.engine.calls import retries
from flows.engine.calls.capacity import Capacity
from flows.engine.calls.claims import Claim
from flows.engine.gate_limits import SlowGate
from flows.engine.run import Run
from flows.exceptions import WorkerLost
from flows.models import Token
from flows.models.tokens import TokenQuerySet

#: How many tokens of each queue a new worker takes in isolation, and of how many queues.
_AT_START, _QUEUES_AT_START = 2, 8
_PATIENT_LOCK_WAIT = 2.0


class _Mark(NamedTuple):
    instance_id: int
    token_id: int
    was_due: float
    leased_until: float


def is_needed(run: Run, now: float) -> bool:
    """Whether a worker was lost while it had one of the run's tokens in isolation."""
    return any("marks" in token.data and token.due and token.due <= now for token in run.tokens)


def advance(instance_ids: Collection[int]) -> None:
    if instance_ids:
        due = Token.objects.filter(due__lte=clock.now(), instance_id__in=instance_ids)
        for token_id in due.values_list("pk", flat=True):
            _advance_token(token_id)


def advance_heads(status: QueueStatus) -> None:
    """A new worker may replace one that a step killed. That step left no trace, but is near the head of its queue."""
    due = Token.objects.filter(due__lte=clock.now())
    for queue in ["", *status.queues][:_QUEUES_AT_START]:
        advance(list(due.in_queue(queue).values_list("instance_id", flat=True)[:_AT_START]))


def advance_blocked(token_id: int, capacity: Capacity) -> list[Claim]:
    """Take a token that keeps being deferred through its step, waiting for its record's lock and for its gates."""
    mark = _mark(Token.objects.filter(pk=token_id, blocked_since__isnull=False))
    batch = Batch(in_worker=True, capacity=capacity)
    return batch.claims if mark and _take_step(batch, mark, is_patient=True) else []


def _advance_token(token_id: int) -> None:
    while mark := _mark(Token.objects.filter(pk=token_id, due__lte=clock.now())):
        batch = Batch(in_worker=True)
        if not _take_step(batch, mark) or not batch.pending.history:
            return


def _take_step(batch: Batch, mark: _Mark, *, is_patient: bool = False) -> bool:
    """Returns whether the batch has committed."""
    patience = {"lock_wait": _PATIENT_LOCK_WAIT} if is_patient else {}
    batch.rows.waits = is_patient
    try:
        with batch_transaction.transaction(batch, partial(_handle_failure, mark), is_patient=is_patient, **patience):
            runs = [run for run, _token in _unmark(batch, mark, with_record=is_patient)]
            batch_transaction.move_due(batch, runs, only=mark.token_id)
    except Exception as error:
        if transactions.was_cut_off(error):
            raise
        _handle_failure(mark, error)
        return False
    return True


def _mark(wanted: TokenQuerySet) -> _Mark | None:
    batch = Batch(in_worker=True)
    with batch_transaction.transaction(batch):
        for picked in claim_queries.first_of(wanted, 1):
            for run, token in _with_token(batch.admit([picked]), picked.token.pk):
                deaths, was_due = token.data.get("marks", 0), min(token.due or batch.now, batch.now)
                if deaths and (token.due or 0) > batch.now:
                    # Another worker has it in isolation right now.
                    return None
                if deaths >= retries.MOST_DEATHS:
                    token.forget("marks")
                    error = WorkerLost(f"The worker died or stopped at this step {deaths} times.")
                    interpreter.stall(run, token, error)
                    return None
                token.keep({"marks": deaths + 1})
                token.due, token.queue = clock.now() + batch.settings.lease, ""
                return _Mark(run.instance.pk, token.pk, was_due, token.due)
    return None


def _unmark(batch: Batch, mark: _Mark, *, with_record: bool = False) -> list[tuple[Run, Token]]:
    """Empty if someone has moved the token meanwhile."""
    found = _with_token(batch.lock([mark.instance_id], with_records=with_record), mark.token_id)
    for _run, token in found:
        token.forget("marks")
        # A server may round the floats that it sends.
        if abs((token.due or 0) - mark.leased_until) < 0.001:
            token.due = min(mark.was_due, batch.now)
    return [(run, token) for run, token in found if token.due is not None and token.due <= batch.now]


def _handle_failure(mark: _Mark, error: Exception) -> None:
    batch = Batch(in_worker=True)
    # Giving up on the instance's lock would leave the mark, to be counted as a death.
    with batch_transaction.transaction(batch, lock_wait=0):
        for run, token in _unmark(batch, mark):
            if isinstance(error, SlowGate):
                run.defer(token)
            else:
                interpreter.put_off_or_stall(run, token, error)


def _with_token(runs: list[Run], token_id: int) -> list[tuple[Run, Token]]:
    return [(run, token) for run in runs for token in run.tokens if token.pk == token_id]
