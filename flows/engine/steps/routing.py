"""Decisions, forks and ends, and the step that can no longer be run."""

from __future__ import annotations

from flows.engine import matching
from flows.engine.run import Run
from flows.exceptions import MissingCode
from flows.language.graph import Decision, Defective, Edge, End, Fork
from flows.models import Token
from flows.models.history import Kind
from flows.state import TokenState


def decide(run: Run, token: Token, step: Decision) -> None:
    run.leave(token, Edge("then", step.then) if step.condition.holds(run) else Edge("else", step.next))


def fork(run: Run, token: Token, step: Fork) -> None:
    """Start a path for each branch. The token waits here, and moves on when the last branch ends."""
    run.set_state(token, TokenState.WAITING, None)
    for branch in step.branches:
        run.note(Kind.PASSED, step.name, outlet="branch", target=branch)
        run.spawn(branch, beside=token, fork=token.visit)


def end(run: Run, token: Token, step: End) -> None:
    run.go_on(token)


def refuse(run: Run, token: Token, step: Defective) -> None:
    """Fail at a step that needs something which the code lacks.

    A wait is first left to other workers for a while, as during a deploy they may run code that has it.
    """
    if step.ending:
        # Skipped time is added, as `flows.testing` moves a token's columns back but not its data.
        now = run.batch.now + run.instance.skipped_seconds
        since = token.data.get("unreadSince", now)
        if now - since < matching.DEPLOY_SECONDS:
            token.keep({"unreadSince": since})
            token.due = run.batch.now + matching.deploy_delay(now - since)
            return
    raise MissingCode(step.reason)
