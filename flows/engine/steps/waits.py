"""Waits: for a time, a date, a condition, an event or a message.

A wait looks in the inbox itself whenever its token is due. Whoever delivers a message or an event only makes it due.
"""

from __future__ import annotations

from uuid import UUID

from flows.engine import matching, variables
from flows.engine.run import Run
from flows.engine.starts import LONGEST_KEY
from flows.engine.steps import timers
from flows.exceptions import InvalidInput
from flows.language.graph import ConditionWait, Edge, EventWait, FieldValue, MessageWait, TimedWait, Wait
from flows.models import Message, Token
from flows.models.history import Kind
from flows.models.messages import address_of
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
    event = None
    if token.state != TokenState.WAITING:
        timers.begin_waiting(run, token)
    else:
        event = next((event for event in events_for(run, step.name) if event.sent >= token.since), None)
        if event or step.condition.holds(run):
            _reset_step_count(token, event)
    if not timers.has_fired(run, token, step.expire, by=event.sent) if event else step.condition.holds(run):
        _use_up(run, token, until=run.batch.now if event else None)
        run.go_on(token, message=f"{step.condition.text} held.")
    else:
        _expire_or_wait(run, token, step)


def wait_for_event(run: Run, token: Token, step: EventWait) -> None:
    """Go on if the event came in time, leave by `expire` if that has fired, and otherwise wait."""
    event = next(iter(events_for(run, step.name)), None)
    if token.state != TokenState.WAITING:
        timers.begin_waiting(run, token)
    else:
        _reset_step_count(token, event)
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


def events_for(run: Run, name: str) -> list[Message]:
    """The stored events that end this wait, oldest first. Those that others could not read are read here."""
    inbox, step = run.batch.inbox, run.process.steps_of(EventWait).get(name)
    events = [event for event in inbox.events(run.instance.pk) if wait_of(run, event) == name]
    for event in events:
        if step and (stored := event.notice.get("event")):
            is_own = stored["origin"] == run.instance.pk
            if matching.stored_ends(step, stored, run.instance.record_key, is_own=is_own):
                inbox.change(event, payload={"own": is_own})
            else:
                inbox.discard([event])
    remaining = {event.pk for event in inbox.events(run.instance.pk)}
    return [event for event in events if event.pk in remaining]


def wait_of(run: Run, event: Message) -> str:
    """The name of the event's wait. A migration may have renamed that while the event was being saved."""
    step = run.process.steps.get(event.step)
    if step and step.receives_events:
        return event.step
    return run.memory.get("renamedWaits", {}).get(event.step, event.step)


def waiting_at(run: Run, name: str) -> list[Token]:
    return [token for token in run.tokens if token.step == name and token.state == TokenState.WAITING]


def drop_early_events(run: Run, task: Token) -> None:
    """Discard the events that came before this task's completion, but for those that another path is heading for."""
    if not (events := run.batch.inbox.events(run.instance.pk)):
        return
    by_visit, behind = {token.visit: token for token in run.tokens}, {task.visit}
    token = task
    while token.fork in by_visit:
        token = by_visit[token.fork]
        behind.add(token.visit)
    ahead = {token.step for token in run.tokens if token.visit not in behind}
    frontier = list(ahead)
    while frontier:
        step = run.process.steps.get(frontier.pop())
        targets = {edge.target for edge in step.edges() if edge.target} - ahead - {task.step} if step else set()
        ahead |= targets
        frontier += targets
    run.batch.inbox.discard(event for event in events if wait_of(run, event) not in ahead)


def _reset_step_count(token: Token, event: Message | None) -> None:
    """Reset the step limit's count, unless the instance raised the event itself: that may be an endless loop."""
    if not (event and event.notice.get("own")):
        token.steps_since_wait = 0


def _use_up(run: Run, token: Token, *, until: float | None) -> None:
    """Discard the wait's events up to this time. If other tokens wait here too, they go first, and the last does it."""
    if until is None:
        return
    if others := [other for other in waiting_at(run, token.step) if other is not token]:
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
    if (key := key_text(value)) is None:
        fault = "is empty" if value in (None, "") else f"is not {KEY_RULE}"
        raise InvalidInput(f"{source} {fault}, so it cannot be the key of the message {step.message}.")
    return key


KEY_RULE = f"a whole number, or text of 1 to {LONGEST_KEY} printable characters"


def key_text(value: object) -> str | None:
    """A message's key as it is stored, or None if the value cannot be one."""
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        return None
    text = str(value)
    return text if 0 < len(text) <= LONGEST_KEY and text.isprintable() else None
