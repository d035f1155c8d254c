"""A worker's first move: a batch of due tokens goes through the steps that call nothing, in one commit."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from flows.engine import driving, picks, stepwise
from flows.engine.batch import Batch
from flows.engine.claims import Claim
from flows.engine.run import Run
from flows.language.graph import Call

logger = logging.getLogger("flows")


@dataclass(frozen=True)
class Advanced:
    instances: int = 0
    claims: list[Claim] = field(default_factory=list)


def advance(size: int, reported: Collection[int] = ()) -> Advanced:
    """Move the instances whose calls this worker has just `reported`, then others, claiming at most `size` calls."""
    batch = Batch(in_worker=True, room=size)
    try:
        with driving.transaction(batch):
            runs = batch.admit(picks.due_in(reported, batch.now)) if reported else []
            if (room := size - sum(map(_will_call, runs))) > 0:
                runs += batch.admit(picks.longest_due(batch.now, room))
            if not (goes_stepwise := stepwise.is_needed(runs, batch.now)):
                driving.drive(batch, runs)
    except Exception:
        if not batch.runs or not driving.is_connected():
            raise
        logger.debug("A batch failed, so its instances go one by one.", exc_info=True)
        goes_stepwise = True
    if goes_stepwise:
        stepwise.advance(batch.runs)
    advanced = Advanced(len(batch.runs), [] if goes_stepwise else batch.claims)
    batch.release()
    return advanced


def _will_call(run: Run) -> bool:
    """A guess, so as not to pick up more new work than there is room for."""
    succeeded = [token for token in run.tokens if token.report and "failure" not in token.report]
    return any(isinstance(run.process.steps.get(run.step_of(token).next or ""), Call) for token in succeeded)
