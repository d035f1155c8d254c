"""Takes a batch of due tokens through the steps that call nothing, and claims their calls, in one commit."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from flows.db import clock, transactions
from flows.db.claim_queries import QueueStatus
from flows.db.primary import atomic
from flows.engine import batch_transaction, isolation
from flows.engine.batch import Batch
from flows.engine.calls.capacity import Capacity
from flows.engine.calls.claims import Claim
from flows.engine.correlation import correlate
from flows.engine.gate_limits import SlowGate
from flows.engine.limits.granting import grant
from flows.engine.limits.underway import end_orphan
from flows.engine.scheduling import Scheduler
from flows.exceptions import TimeLimitExceeded
from flows.state import TokenState

logger = logging.getLogger("flows")

#: A token that has been deferred for this long gets a batch of its own, which waits for locks and slow gates.
_PATIENCE = 0.25


@dataclass(frozen=True)
class Advanced:
    #: How many instances, messages and allowances were dealt with. If any were, more may be due now.
    moved: int = 0
    claims: list[Claim] = field(default_factory=list)
    #: The ids of the tokens that keep being deferred.
    blocked: list[int] = field(default_factory=list)
    #: The ids of the instances that must go through `isolation.advance`, once the claims have been handed over.
    to_isolate: list[int] = field(default_factory=list)


def advance(scheduler: Scheduler, status: QueueStatus, capacity: Capacity, *, size: int, reported: int = 0) -> Advanced:
    """Move about `size` instances, and at least the `reported` ones. Claim the calls that `capacity` has room for."""
    messages = correlate() if status.message_due <= clock.now() else 0
    messages += grant() if status.recount_due <= clock.now() else 0
    batch = Batch(in_worker=True, capacity=capacity)

    def recover(error: TimeLimitExceeded) -> None:
        if isinstance(error, SlowGate):
            return
        # The batch has committed if it was a commit callback that hung.
        release(batch.claims)
        isolation.advance(batch.runs)

    try:
        with batch_transaction.transaction(batch, recover):
            runs = scheduler.pick(batch, status, size=size, reported=reported)
            marked = [run for run in runs if isolation.is_needed(run, batch.now)]
            batch_transaction.move_due(batch, [run for run in runs if run not in marked])
            scheduler.keep_new_behind(batch)
    except Exception as error:
        if not batch.runs or transactions.was_cut_off(error):
            raise
        logger.debug("A batch failed, so its instances go one by one.", exc_info=True)
        release(batch.claims)
        isolation.advance(batch.runs)
        return Advanced(messages + len(batch.runs))
    scheduler.learn(batch)
    impatient = batch.now - _PATIENCE
    blocked = [t.pk for run in runs for t in run.tokens if t.blocked_since and t.blocked_since < impatient]
    advanced = Advanced(messages + len(batch.runs), batch.claims, blocked, [run.instance.pk for run in marked])
    batch.release()
    return advanced


def release(claims: Collection[Claim]) -> None:
    """Give up claims whose calls will not be made here. They spend no attempt, and keep their places in the queue."""
    if not claims:
        return
    was_due = {claim.token.claim: claim.was_due for claim in claims if claim.token.claim}
    with atomic():
        batch = Batch(in_worker=True)
        batch.slots.unused = {claim.token.claim for claim in claims if not claim.began}
        for run in batch.lock({claim.instance.pk for claim in claims}, with_records=False):
            for token in run.tokens:
                if token.claim in was_due:
                    run.set_state(token, TokenState.READY, was_due.pop(token.claim))
        batch.save()
    for claim in claims:
        if claim.token.claim in was_due:
            end_orphan(claim)
