"""Builds the diagram template's context: the layout, with an instance's path or a version's live counts."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from django.db.models import Count
from django.utils.translation import gettext as _

from flows.admin import limits
from flows.admin.base import Viewer
from flows.admin.diagram import geometry, labels
from flows.admin.diagram.shapes import START, Move, Shape
from flows.admin.paging import number
from flows.admin.positions import TONES
from flows.admin.selection import Selection
from flows.language.graph import Process
from flows.models import Breaker, Pause, ProcessDefinition, ProcessInstance, Token
from flows.operations.permissions import VIEW_INSTANCES

_BY_URGENCY = ("stalled", "retrying", "held", "running", "waiting")

#: A badge's tone, text and explanation.
Badge = tuple[str, str, str]


def of_instance(instance: ProcessInstance, tokens: list[Token]) -> dict[str, Any]:
    moves = {START, *instance.history.order_by().values_list("step", "outlet", "target").distinct()}
    badges = {token.step: [(TONES[token.state], _short(token), token.get_state_display())] for token in tokens}
    return _draw(instance.graph, badges, moves, lambda step: "")


def of_definition(viewer: Viewer, definition: ProcessDefinition, live: Selection) -> dict[str, Any]:
    tokens = Token.objects.filter(instance__in=live.rows().filter(definition=definition))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for step, state, count in tokens.values_list("step", "state").annotate(Count("pk")):
        counts[step][TONES[state]] += count
    names = _tone_names()
    badges = {
        step: [(tone, _brief(held[tone]), f"{number(held[tone])} {names[tone]}") for tone in _BY_URGENCY if held[tone]]
        for step, held in counts.items()
    }

    def address(step: str) -> str:
        return live.url(definition=definition.pk, step=step) if step in badges and viewer.may(VIEW_INSTANCES) else ""

    return _draw(definition.graph, badges, None, address) | {"legend": names.items()}


def _tone_names() -> dict[str, str]:
    names = _("stalled"), _("retrying"), _("held"), _("running"), _("waiting")
    return dict(zip(_BY_URGENCY, names, strict=True))


def _short(token: Token) -> str:
    return _("paused") if token.state == Token.State.PAUSED else _tone_names()[TONES[token.state]]


def _brief(count: int) -> str:
    return number(count) if count < 10_000 else _("%sk") % number(count // 1000)


def _draw(
    process: Process, badges: dict[str, list[Badge]], moves: set[Move] | None, address: Callable[[str], str]
) -> dict[str, Any]:
    layout = geometry.of(process)
    pauses = list(Pause.objects.all())
    opened = set(Breaker.objects.filter(opened__isnull=False).values_list("name", flat=True))
    waits = limits.waits() if any(step.limit for step in process.steps.values()) else {}
    lines = [line for shape in layout.shapes for line in shape.lines]
    taken = {line for line in lines if moves and not moves.isdisjoint(line.moves)}
    reached = {line.source for line in taken} | {line.target for line in taken}
    drawn = []
    for shape in layout.shapes:
        item: dict[str, Any] = {"shape": shape, "is_reached": shape in reached}
        if shape.step:
            name = shape.step.name
            breaker = shape.step.failure.breaker if shape.step else None
            is_paused = any(pause.covers(process.name, name, breaker) for pause in pauses)
            wait = waits.get(shape.step.limit.name, "") if shape.step.limit else ""
            item |= _step(shape, badges.get(name, []), is_paused=is_paused, is_open=breaker in opened, wait=wait)
            item["url"] = address(name)
        elif shape.kind == "start":
            item["text"] = _fit(labels.start(process), 30)
        drawn.append(item)
    return {
        "name": process.name,
        "order": labels.order(process),
        "width": layout.width,
        "height": layout.height,
        "shapes": drawn,
        "has_path": moves is not None,
        # Draw the path taken last, so that it lies on top of the lines that it overlaps.
        "lines": [
            {"line": line, "is_taken": line in taken, "label": _fit(label := ", ".join(line.labels), 17), "hint": label}
            for line in sorted(lines, key=taken.__contains__)
        ],
    }


def _step(shape: Shape, badges: list[Badge], *, is_paused: bool, is_open: bool, wait: str) -> dict[str, Any]:
    assert shape.step is not None
    icon, summary = labels.summary(shape.step)
    notes = [
        (_("%s: open") % text, True)
        if key == "breaker" and is_open
        else (f"{text}: {wait}" if key == "limit" and wait else text, False)
        for key, text in labels.policy(shape.step)
    ]
    placed, right = [], shape.width - 6
    for tone, text, hint in badges:
        width = 14 + 7 * len(text)
        right -= width
        placed.append({"tone": tone, "text": text, "hint": hint, "x": right, "width": width, "middle": width // 2})
        right -= 3
    return {
        "icon": icon,
        "name": _fit(shape.step.name, 21),
        "summary": _fit(summary, 27),
        "hint": "\n".join([shape.step.name, summary, *(text for text, _is_alarm in notes)]),
        "notes": [
            {"text": _fit(text, 31), "is_alarm": is_alarm, "y": geometry.STEP_HEIGHT + 15 + n * geometry.NOTE_HEIGHT}
            for n, (text, is_alarm) in enumerate(notes)
        ],
        "badges": placed,
        "tone": badges[0][0] if badges else "",
        "is_paused": is_paused,
    }


def _fit(text: str, room: int) -> str:
    """Shorten text to `room` characters, since SVG does not clip it. The tooltip shows it in full."""
    used = 0
    for index, character in enumerate(text):
        used += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if used > room:
            return text[: index - 1] + "…"
    return text
