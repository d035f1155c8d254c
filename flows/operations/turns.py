"""Tells what waits for a thread or for its turn under `oneAtATime`, behind what, and for about how long."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Count

from flows import state
from flows.db import clock
from flows.engine import lines
from flows.models import HistoryEntry, ProcessInstance, Ticket, Token
from flows.state import TokenState

#: A process's pace is taken from this many of the newest history entries, and from none older than this.
_RECENT_ENTRIES, _RECENT_SECONDS = 1000, 300.0


@dataclass
class Backlog:
    #: The steps that wait for a thread, and about how many seconds they will take at the recent pace.
    queued: int = 0
    wait: float | None = None
    #: The steps that wait for an earlier instance, and the lines whose turn is with a stalled one.
    behind: int = 0
    stalled_lines: int = 0


@dataclass(frozen=True)
class Place:
    #: The instance whose turn it is.
    first: ProcessInstance
    ahead: int
    #: About how many seconds, by the line's last turn. None if there was none, or the first is stalled.
    wait: float | None


def backlogs() -> defaultdict[str, Backlog]:
    """By process. Only those with waiting work are listed."""
    found: defaultdict[str, Backlog] = defaultdict(Backlog)
    for queue, count in Token.objects.exclude(queue="").values_list("queue").annotate(total=Count("*")):
        found[state.process_of(queue)].queued += count
    for process, pace in _paces().items() if found else ():
        if process in found:
            found[process].wait = found[process].queued / pace
    behind = Token.objects.filter(state=TokenState.BEHIND).values_list("instance__process")
    if counts := dict(behind.annotate(Count("pk"))):
        stalled = Ticket.objects.filter(served__isnull=False, instance__state=ProcessInstance.State.STALLED)
        stalls = dict(stalled.values_list("instance__process").annotate(Count("pk")))
        for process, count in counts.items():
            found[process].behind, found[process].stalled_lines = count, stalls.get(process, 0)
    return found


def places(tokens: Iterable[Token]) -> dict[int, Place]:
    """By instance id, where those of these tokens that wait their turn stand."""
    ids = {token.instance_id for token in tokens if token.state == TokenState.BEHIND}
    by_line = defaultdict(list)
    for line, pk in (
        Ticket.objects.filter(instance_id__in=ids).order_by("instance_id").values_list("line", "instance_id")
    ):
        by_line[line].append(pk)
    found = {}
    for line, waiting in by_line.items():
        tickets = Ticket.objects.filter(line=line)
        if first := tickets.filter(instance_id=lines.first_in(line) or 0).select_related("instance").first():
            pace = None if first.instance.state == ProcessInstance.State.STALLED else first.pace
            ahead, counted_to = 1, 0
            for pk in waiting:
                ahead += tickets.exclude(pk=first.pk).filter(instance_id__gte=counted_to, instance_id__lt=pk).count()
                counted_to = pk
                if pk != first.instance_id:
                    found[pk] = Place(first.instance, ahead, pace and pace * ahead)
    return found


def _paces() -> dict[str, float]:
    """By process, how many instances a second have lately taken a step."""
    now, moved = clock.now(), defaultdict(set)
    oldest = now - 1
    entries = HistoryEntry.objects.order_by("-pk").values_list("instance__process", "instance_id", "at")
    for process, instance_id, at in entries[:_RECENT_ENTRIES]:
        if (instant := clock.instant(at)) > now - _RECENT_SECONDS:
            moved[process].add(instance_id)
            oldest = min(oldest, instant)
    return {process: len(instances) / (now - oldest) for process, instances in moved.items()}
