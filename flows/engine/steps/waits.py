"""Waits: for a time, a date, a condition, an event or a message.

A wait looks in the inbox itself whenever its token is due. Whoever delivers a message or an event only makes it due.
"""

from __future__ import annotations

from flows.engine import variables
from flows.engine.run import Run
from flows.engine.steps import timers
from flows.engine.stored_events import events_for
from flows.exceptions import InvalidInput
from flows.language.graph import ConditionWait, Edge, EventWait, FieldValue, MessageWait, TimedWait, Wait
from flows.models import Token
from flows.models.history import Kind
from flows.models.messages import KEY_RULE, address_of, message_key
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


def wait_for_condition(run: Run, token: Token, step: ConditionWait) -> None:
    """Go on if the condition holds, or if a write made it hold for a moment while the token waited."""
    event, has_waited = None, token.state == TokenState.WAITING
    if has_waited:
        event = next((event for event in events_for(run, step.name) if event.sent >= token.since), None)
    else:
        timers.begin_waiting(run, token)
    has_held = not timers.has_fired(run, token, step.expire, by=event.sent) if event else step.condition.holds(run)
    if not has_held:
        _expire_or_wait(run, token, step)
        return
    if event:
        _use_up(run, token, until=run.batch.now)
    if has_waited:
        token.steps_since_wait = 0
    run.go_on(token, message=f"{step.condition.text} held.")


def wait_for_event(run: Run, token: Token, step: EventWait) -> None:
    """Go on if the event came in time, leave by `expire` if that has fired, and otherwise wait."""
    event = next(iter(events_for(run, step.name)), None)
    if token.state != TokenState.WAITING:
        timers.begin_waiting(run, token)
    elif not (event and event.notice.get("own")):
        # Reset the step limit's count, unless the instance raised the event itself: that may be an endless loop.
        token.steps_since_wait = 0
    if event and not timers.has_fired(run, token, step.expire, by=event.sent):
        # All that came early count as one. Any that came after the one that ends the wait is for its next visit.
        _use_up(run, token, until=max(event.sent, token.since))
        when = "had already happened" if event.sent < token.since else "happened"
        run.go_on(token, message=f"{step.event}: {step.source.model._meta.object_name} {when}.")
    else:
        _expire_or_wait(run, token, step)


def wait_for_message(run: Run, token: Token, step: MessageWait) -> None:
    """Take the oldest message with the step's name and key, leave by `expire` if that has fired, or wait."""
    inbox, key = run.batch.inbox, _key(run, step)
    address = address_of(step.message, key)
    if token.state != TokenState.WAITING:
        timers.begin_waiting(run, token)
    if not inbox.is_subscribed(token, address):
        # Commit the address first, and look in the next batch. Of a sender and a wait that cross, the one that
        # commits later then sees the other, and neither takes a lock.
        token.awaits, token.due = address, run.batch.now
        token.keep({"key": key})
        return
    message = inbox.next_message(address)
    if message and not timers.has_fired(run, token, step.expire, by=message.sent):
        if step.into:
            run.set_vars(variables.checked(run.process, {step.into: message.payload}, held=run.vars))
        inbox.change(message, taken=run.batch.now, instance_id=run.instance.pk, address=None, payload=None, due=None)
        token.steps_since_wait = 0
        run.go_on(token, message=f"Took the message {step.message} with the key {key}.")
    else:
        _expire_or_wait(run, token, step)


def _use_up(run: Run, token: Token, *, until: float) -> None:
    """Discard the wait's events up to this time. If other tokens wait here too, they go first, and the last does it."""
    if others := [other for other in run.waiting_at(token.step) if other is not token]:
        for other in others:
            run.wake(other)
        run.arrivals += others
    else:
        run.batch.inbox.discard(event for event in events_for(run, token.step) if event.sent <= until)


def _expire_or_wait(run: Run, token: Token, step: Wait) -> None:
    if step.expire and timers.has_fired(run, token, step.expire):
        token.steps_since_wait = 0
        run.leave(token, Edge("expire", step.expire.then), Kind.EXPIRED)
    else:
        timers.arm(run, token)


def _key(run: Run, step: MessageWait) -> str:
    """The key to wait under. An unusable one is an incident, since no message could ever end the wait."""
    value: object
    if step.key is None:
        value, source = run.instance.business_key, "The instance's business key"
    elif isinstance(step.key, FieldValue):
        value, source = run.read(step.key.path), f"The field {'.'.join(field.name for field in step.key.path)}"
        value = None if value is None else str(value)
    else:
        value, source = step.key.read(run.vars), f"The var {'.'.join((step.key.name, *step.key.members))}"
    if (key := message_key(value)) is None:
        fault = "is empty" if value in (None, "") else f"is not {KEY_RULE}"
        raise InvalidInput(f"{source} {fault}, so it cannot be the key of the message {step.message}.")
    return key
