"""Waits: for a time, for a date, or for an event."""

from __future__ import annotations

from flows.engine.run import Run
from flows.engine.steps import timers
from flows.language.graph import Edge, EventWait, TimedWait
from flows.models import Token
from flows.models.history import Kind
from flows.models.tokens import TokenState


def wait_for_time(run: Run, token: Token, step: TimedWait) -> None:
    if token.state == TokenState.WAITING:
        token.moves = 0
    else:
        timers.begin_waiting(run, token)
    if timers.has_fired(run, token, step.timer):
        run.go_on(token)
    else:
        timers.arm(run, token)


def wait_for_event(run: Run, token: Token, step: EventWait) -> None:
    if token.state == TokenState.WAITING:
        token.moves = 0
    else:
        timers.begin_waiting(run, token)
    kept = run.recall("kept", ())
    if step.name in kept:
        run.remember("kept", [name for name in kept if name != step.name])
        run.go_on(token, message=f"{_event(step)} had already happened.")
    elif step.expire and timers.has_fired(run, token, step.expire):
        run.leave(token, Edge("expire", step.expire.then), Kind.EXPIRED)
    else:
        timers.arm(run, token)


def take_in_events(run: Run) -> None:
    """Each ends its wait, or is kept for when the wait is reached."""
    messengers = [token for token in run.tokens if token.state == TokenState.EVENT]
    for messenger in messengers:
        run.drop(messenger)
    for messenger in messengers:
        step = run.process.steps.get(messenger.step)
        waiting = [token for token in run.tokens if token.state == TokenState.WAITING]
        if isinstance(step, EventWait) and run.instance.is_live:
            _hear(run, step, [token for token in waiting if token.step == step.name])
        for token in waiting:
            if not messenger.step and "until" in token.data:
                token.due = run.batch.now


def _hear(run: Run, step: EventWait, waiting: list[Token]) -> None:
    for token in waiting:
        token.moves = 0
        run.go_on(token, message=f"{_event(step)} happened.")
    if not waiting:
        run.remember("kept", sorted({*run.recall("kept", ()), step.name}))


def _event(step: EventWait) -> str:
    return f"{step.event}: {step.source.model._meta.object_name}"
