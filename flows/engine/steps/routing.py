"""Decisions, forks and ends, and the step that can no longer be run."""

from __future__ import annotations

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
    raise MissingCode(step.reason)
