"""Waits: for a time, for a date, or for an event."""

from __future__ import annotations

from flows.engine.run import Run
from flows.engine.steps import timers
from flows.language.graph import Edge, EventWait, TimedWait
from flows.models import Token
from flows.models.history import Kind
from flows.state import TokenState


def wait_for_time(run: Run, token: Token, step: TimedWait) -> None:
    """Go on if the step's timer has fired, and otherwise wait for it."""
    if token.state == TokenState.WAITING:
        token.steps_since_wait = 0
    else:
        timers.begin_waiting(run, token)
    if timers.has_fired(run, token, step.timer):
        run.go_on(token)
    else:
        timers.arm(run, token)


def wait_for_event(run: Run, token: Token, step: EventWait) -> None:
    """Go on if the event came in time, leave by `expire` if that has fired, and otherwise wait."""
    received = token.data.get("heard")
    if token.state != TokenState.WAITING:
        timers.begin_waiting(run, token)
    elif not (received and received["own"]):
        # Reset the step limit's count, unless the instance raised the event itself: that may be an endless loop.
        token.steps_since_wait = 0
    kept = run.memory.get("kept", ())
    if received and not timers.has_fired(run, token, step.expire, by=received["at"]):
        run.go_on(token, message=f"{_event(step)} happened.")
    elif not received and step.name in kept:
        run.remember({"kept": [name for name in kept if name != step.name]})
        run.go_on(token, message=f"{_event(step)} had already happened.")
    elif step.expire and timers.has_fired(run, token, step.expire):
        run.leave(token, Edge("expire", step.expire.then), Kind.EXPIRED)
    else:
        timers.arm(run, token)


def take_in_events(run: Run) -> None:
    """Read and delete the run's message tokens. One that names no step makes timers read their dates again."""
    messages = [token for token in run.tokens if token.state == TokenState.EVENT]
    for message in messages:
        run.drop(message)
    for message in messages:
        waits = run.process.steps_of(EventWait)
        if message.step not in waits:
            message.step = run.memory.get("renamedWaits", {}).get(message.step, message.step)
        step = waits.get(message.step)
        waiting = [token for token in run.tokens if token.state == TokenState.WAITING]
        if step and run.instance.is_live:
            _wake_or_keep(run, message, [t for t in waiting if t.step == step.name and "heard" not in t.data])
        for token in waiting:
            if not message.step and "until" in token.data:
                token.due = run.batch.now


def _wake_or_keep(run: Run, message: Token, waiting: list[Token]) -> None:
    """Make the waiting tokens due, or keep the event until the wait is reached.

    The tokens are not moved here: they leave like any other, with the record locked and its status checked.
    """
    for token in waiting:
        token.keep({"heard": {"own": message.data["own"], "at": message.since}})
        token.due = run.batch.now
    if not waiting:
        run.remember({"kept": sorted({*run.memory.get("kept", ()), message.step})})


def _event(step: EventWait) -> str:
    return f"{step.event}: {step.source.model._meta.object_name}"
