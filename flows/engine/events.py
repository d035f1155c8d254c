"""Brings events on users' rows to the instances that listen for them, and then to the triggers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from flows.engine import listening, triggers
from flows.engine.happenings import Happening
from flows.models import ProcessInstance
from flows.models.base import fetch
from flows.models.definitions import graph_of
from flows.records.rows import Rows


class _Listener(NamedTuple):
    model: str
    event: str
    process: str
    record_model: str
    via: str
    starts: int | None
    digest: str


def dispatch(happenings: Sequence[Happening]) -> None:
    """Call it in the transaction that made the writes, with the happenings in their order."""
    listeners = _listeners({happening.source.label for happening in happenings})
    if not listeners:
        return
    # A row's second happening comes in a second wave, where what its first has started can hear it.
    waves: dict[int, list[Happening]] = defaultdict(list)
    seen = Counter[tuple[str, str]]()
    reached = Counter[int | None]()
    for happening in happenings:
        row = happening.source.label, happening.key
        # Nor does one writer's happening overtake its earlier ones.
        seen[row] = reached[happening.origin] = max(seen[row] + 1, reached[happening.origin])
        waves[seen[row]].append(happening)
    for wave in waves.values():
        _dispatch_wave(wave, listeners)


def _dispatch_wave(wave: list[Happening], listeners: list[_Listener]) -> None:
    heard = [
        (listener, matching)
        for listener in listeners
        if (matching := [h for h in wave if h.source.label == listener.model and listener.event in h.events])
    ]
    rows = Rows()
    for source in {matching[0].source for _, matching in heard} if len(wave) > 1 else ():
        rows.load(source.model, [happening.key for happening in wave if happening.source is source])
    # A record's own instances come first, so that one that is started here does not hear the event that started it.
    _tell([pair for pair in heard if pair[0].starts is None and not pair[0].via], rows)
    for listener, matching in heard:
        if listener.starts is not None:
            triggers.fire(listener.starts, graph_of(listener.digest), matching, rows)
    _tell([pair for pair in heard if pair[0].via], rows)


def _listeners(labels: set[str]) -> list[_Listener]:
    if not labels:
        return []
    # Every save of a registered model asks this, so it is spared the ORM.
    query = (
        "SELECT l.model, l.event, l.process, l.record_model, l.via, l.starts_id, d.digest FROM flows_listener l"
        " LEFT JOIN flows_processdefinition d ON d.id = l.starts_id"
        f" WHERE l.model IN ({', '.join(['%s'] * len(labels))}) ORDER BY l.process"
    )
    return [_Listener(*row) for row in fetch(query, list(labels))]


def _tell(heard: list[tuple[_Listener, list[Happening]]], rows: Rows) -> None:
    by_record: dict[tuple[str, str, str], dict[tuple[Happening, str], None]] = defaultdict(dict)
    for listener, happenings in heard:
        for happening in happenings:
            if (key := _record_key(rows, happening, listener.via)) is not None:
                by_record[listener.process, listener.record_model, key][happening, listener.via] = None
    if not by_record:
        return
    live = ProcessInstance.objects.live().filter(record_key__in={key for *_rest, key in by_record})
    columns = ("pk", "definition__digest", "process", "record_model", "record_key")
    listening.tell(
        [
            listening.News(pk, graph_of(digest), happening, via)
            for pk, digest, process, model, key in live.values_list(*columns)
            for happening, via in by_record.get((process, model, key), ())
        ],
        rows,
    )


def _record_key(rows: Rows, happening: Happening, via: str) -> str | None:
    """The key of the record that the happening's row is, or points at."""
    if not via:
        return happening.key
    row = happening.row(rows)
    relation = next((f for f in happening.source.model._meta.concrete_fields if f.name == via and f.is_relation), None)
    record = None if row is None or relation is None else rows.follow(row, relation)
    return None if record is None else str(record.pk)
