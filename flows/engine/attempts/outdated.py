"""Gives back a call that failed only because this worker's models do not match the database."""

from __future__ import annotations

from flows.db import schema, transactions
from flows.engine.advance import release
from flows.engine.calls.claims import Claim, save_progress


def give_back(claim: Claim, error: BaseException) -> bool:
    """Return whether that is why it failed. No attempt is spent, and no worker with the same models calls it again."""
    mismatch = None if transactions.was_cut_off(error) else schema.mismatch_behind(error)
    if mismatch is None or not save_progress(claim, claim.token.data | {"mismatch": mismatch}):
        return False
    release([claim])
    return True
