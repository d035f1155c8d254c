"""Where each path of an instance stands, why, and what the user can do about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models.fields.json import KT
from django.utils.translation import gettext as _

from flows.admin import actions, causes, limits, lists, turns
from flows.admin.base import Viewer
from flows.language.graph import ConditionWait, EventWait, MessageWait, Node, TimedWait
from flows.models import Incident, ProcessInstance, Token, UserTask
from flows.operations.actions import RERUN, for_path
from flows.operations.limits import places
from flows.operations.selection import Filter
from flows.operations.turns import backlogs
from flows.operations.turns import places as places_in_lines
from flows.state import TokenState, process_of

#: The colour of each token state, as a CSS class name.
TONES: dict[str, str] = {
    TokenState.READY: "running",
    TokenState.RUNNING: "running",
    TokenState.REPORTED: "running",
    TokenState.RETRYING: "retrying",
    TokenState.WAITING: "waiting",
    TokenState.OFFERED: "waiting",
    TokenState.HELD: "held",
    TokenState.LIMITED: "held",
    TokenState.PAUSED: "held",
    TokenState.BEHIND: "held",
    TokenState.STALLED: "stalled",
}


@dataclass(kw_only=True)
class Position:
    token: Token
    tone: str
    note: str = ""
    incident_id: int | None = None
    task: UserTask | None = None
    #: Under `oneAtATime`, the instance that it waits for.
    behind: ProcessInstance | None = None
    buttons: list[dict[str, Any]] = field(default_factory=list)


def of(viewer: Viewer, instances: Sequence[ProcessInstance]) -> dict[int, list[Position]]:
    """Describe each instance's paths, by instance id. Pass instances whose definitions are already loaded."""
    graphs = {instance.pk: instance.graph for instance in instances}
    tokens = Token.objects.filter(instance_id__in=graphs).defer("report", "data")
    tokens = tokens.annotate(message_key=KT("data__key"))
    incidents = dict(Incident.objects.open().filter(instance_id__in=graphs).values_list("visit", "pk"))
    open_tasks = UserTask.objects.open().filter(instance_id__in=graphs).select_related("assignee", "group")
    tasks = {task.visit: task for task in open_tasks}
    late = dict.fromkeys(tokens.overdue().values_list("pk", flat=True), lists.OVERDUE)
    late |= dict.fromkeys(tokens.unfetched().values_list("pk", flat=True), lists.UNFETCHED)
    found = defaultdict(list)
    ordered = list(tokens.order_by("pk"))
    in_line = places(ordered)
    for token in ordered:
        step = graphs[token.instance_id].steps.get(token.step)
        if step and step.is_join and token.state == TokenState.WAITING:
            continue
        position = Position(
            token=token, tone=TONES[token.state], incident_id=incidents.get(token.visit), task=tasks.get(token.visit)
        )
        _explain(viewer, position, step, late.get(token.pk))
        if place := in_line.get(token.pk):
            position.note = limits.explain(place)
        found[token.instance_id].append(position)
    _explain_turns([position for positions in found.values() for position in positions])
    return found


def error_endings(viewer: Viewer, instances: Sequence[ProcessInstance]) -> dict[int, dict[str, Any]]:
    """Find the latest routed failure of each completed instance, with its rerun button, by instance id."""
    completed = [instance.pk for instance in instances if instance.state == ProcessInstance.State.COMPLETED]
    routed = lists.ROUTED.rows(Filter()).filter(instance_id__in=completed).order_by("pk").defer("traceback")
    latest = {incident.instance_id: incident for incident in routed}
    return {
        pk: {"incident": incident, "buttons": actions.buttons(viewer, lists.INSTANCES, pk, [RERUN])}
        for pk, incident in latest.items()
    }


def _explain(viewer: Viewer, position: Position, step: Node | None, late: lists.Listing | None) -> None:
    token, applicable = position.token, for_path(position.token.state, step)
    home = lists.HELD if position.tone == "held" else late
    position.note = causes.trouble_of(token, home) if home else _awaited(position, step)
    if late:
        position.tone = late.tone
    if position.incident_id:
        position.buttons = actions.buttons(viewer, lists.STALLED, position.incident_id, applicable)
    elif token.state == TokenState.RETRYING:
        position.buttons = actions.buttons(viewer, lists.RETRYING, token.pk, applicable)
    elif home:
        position.buttons = actions.buttons(viewer, home, token.pk, applicable)


def _explain_turns(positions: list[Position]) -> None:
    tokens = [position.token for position in positions]
    in_lines, queues = places_in_lines(tokens), backlogs() if any(token.queue for token in tokens) else {}
    for position in positions:
        if place := in_lines.get(position.token.instance_id):
            position.note, position.behind = turns.of_place(place), place.first
        elif not position.note and (backlog := queues.get(process_of(position.token.queue))):
            position.note = turns.of_queue(backlog)


def _awaited(position: Position, step: Node | None) -> str:
    if position.token.state == TokenState.OFFERED:
        return _("Offered on the topic “%s”.") % position.token.topic
    if position.token.state != TokenState.WAITING:
        return ""
    if step and step.opens_task and position.task:
        if person := position.task.assignee or position.task.group:
            return _("Waiting for %s.") % person
        return _("Its assignee has been deleted, so only a superuser can complete the task.")
    match step:
        case EventWait():
            return _("Waiting for %s.") % f"{step.event}: {step.source.model.__name__}"
        case MessageWait():
            key = position.token.message_key  # type: ignore[attr-defined]
            return _("Waiting for the message “%(name)s” with the key “%(key)s”.") % {"name": step.message, "key": key}
        case ConditionWait():
            return _("Waiting until %s.") % step.condition.text
        case TimedWait():
            return _("Waiting for its timer.")
    return ""
