"""A worker's first move: a batch of due tokens goes through the steps that call nothing, in one commit."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from flows.db import claim_queries
from flows.db.primary import atomic
from flows.engine import batch_transaction, isolation
from flows.engine.batch import Batch
from flows.engine.calls.claims import Claim
from flows.engine.correlation import correlate
from flows.engine.run import Run
from flows.language.graph import Call
from flows.state import TokenState

logger = logging.getLogger("flows")


@dataclass(frozen=True)
class Advanced:
    #: How many instances and messages were dealt with. If any were, more may be due now.
    instances: int = 0
    claims: list[Claim] = field(default_factory=list)


def advance(size: int, reported: Collection[int] = ()) -> Advanced:
    """Move the instances whose calls this worker has just `reported`, then others, claiming at most `size` calls."""
    batch, is_message_due = Batch(in_worker=True, room=size), False
    try:
        with batch_transaction.transaction(batch):
            runs = batch.admit(claim_queries.due_in(reported, batch.now)) if reported else []
            if (room := size - sum(map(_will_call, runs))) > 0:
                picked, is_message_due = claim_queries.longest_due(batch.now, room)
                runs += batch.admit(picked)
            if not (is_isolated := isolation.is_needed(runs, batch.now)):
                batch_transaction.move_due(batch, runs)
    except Exception:
        if not batch.runs or not batch_transaction.is_connected():
            raise
        logger.debug("A batch failed, so its instances go one by one.", exc_info=True)
        is_isolated = True
    if is_isolated:
        isolation.advance(batch.runs)
    messages = correlate() if is_message_due else 0
    advanced = Advanced(len(batch.runs) + messages, [] if is_isolated else batch.claims)
    batch.release()
    return advanced


def release(claims: Collection[Claim]) -> None:
    """Give up claims whose calls were never begun. They spend no attempt, and keep their places in the queue."""
    if not claims:
        return
    was_due = {claim.token.claim: claim.was_due for claim in claims}
    with atomic():
        batch = Batch(in_worker=True)
        for run in batch.lock({claim.instance.pk for claim in claims}, with_records=False):
            for token in run.tokens:
                if token.claim in was_due:
                    run.set_state(token, TokenState.READY, was_due[token.claim])
        batch.save()


def _will_call(run: Run) -> bool:
    """A guess, so as not to pick up more new work than there is room for."""
    succeeded = [token for token in run.tokens if token.report and "failure" not in token.report]
    return any(run.step_of(token).next in run.process.steps_of(Call) for token in succeeded)
