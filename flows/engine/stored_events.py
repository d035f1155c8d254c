"""The events that are stored for a locked instance: which wait each is for, and which a task's completion drops."""

from __future__ import annotations

from flows.engine import matching
from flows.engine.run import Run
from flows.language.graph import EventWait
from flows.models import Message, Token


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
