"""Leaves the work that this code cannot do to other workers, since old and new code run side by side in a deploy."""

from __future__ import annotations

from flows.engine.run import Run
from flows.models import Token
from flows.models.history import Kind

#: How long work is left to other code, before it becomes an incident.
PATIENCE = 600.0
#: The longest delay is also the longest that a new worker waits for what an old one has left.
_SHORTEST_DELAY, _LONGEST_DELAY = 0.05, 5.0
_OVERDUE_DELAY = 60.0


def delay(waited: float) -> float:
    """How long to leave such work before looking again, once it has `waited` so many seconds."""
    return min(max(waited / 8, _SHORTEST_DELAY), _LONGEST_DELAY) if waited < PATIENCE else _OVERDUE_DELAY


def leave(run: Run, token: Token, reason: str) -> bool:
    """Make the token due again shortly, in the state that it has. False if it has been left for long enough."""
    # Skipped time is added, as `flows.testing` moves a token's columns back but not its data.
    now = run.batch.now + run.instance.skipped_seconds
    if "leftSince" not in token.data:
        token.keep({"leftSince": now})
        run.note(Kind.NOTED, token.step, message=f"Left to workers that run other code. {reason}")
    waited = now - token.data["leftSince"]
    if waited >= PATIENCE:
        # An operator's retry gets as long again.
        token.forget("leftSince")
        return False
    token.due, token.queue, token.blocked_since = run.batch.now + delay(waited), "", None
    return True
