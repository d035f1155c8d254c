"""Events on users' rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from django.db.models import Field, Model

from flows.db.primary import rows_of
from flows.keys import key_text
from flows.language.graph import Condition, Event, Path
from flows.records.rows import Rows
from flows.registry import Registration, registry

#: Raised by every write that a flow makes. No trigger hears it.
WRITTEN = "written"
#: Raised with `Event.DELETE` when the row stays and is marked as deleted, and when such a row is deleted for good.
SOFT_DELETE, PURGE = "softDelete", "purge"


def written(columns: Iterable[Field[Any, Any]]) -> frozenset[str]:
    """The kinds of event that a flow's write to these columns raises: `WRITTEN`, and one for each column."""
    return frozenset({WRITTEN, *(f"{WRITTEN}:{column.attname}" for column in columns)})


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordEvent:
    """Events on one row of a registered model."""

    source: Registration
    key: str
    kinds: frozenset[str]
    #: The instance whose own step made the write.
    origin: int | None = None
    #: What the row held just then, by attribute name, where a later write may have changed that since.
    values: Mapping[str, Any] = field(default_factory=dict)
    #: The object that a user saved.
    saved: Model | None = None
    #: Set if the write went through this parent of the source, so that the row may not be one of the source's at all.
    #: `key` is then the parent's. See `confirmed`.
    parent: type[Model] | None = None

    def row(self, rows: Rows) -> Model | None:
        """Read the row back, since a saved object may hold expressions, unconverted text, or unsaved changes."""
        row = rows.load(self.source.model, [self.key]).get(self.key)
        if row is not None:
            row.__dict__.update((name, value) for name, value in self.values.items() if name != "_state")
        return row

    def is_on_deleted_row(self, rows: Rows) -> bool:
        """Whether it is a write to a soft-deleted row, which nothing may hear."""
        if self.source.deleted is None or Event.DELETE in self.kinds:
            return False
        return (row := self.row(rows)) is not None and self.source.is_deleted(row)

    def matches(self, when: Condition | None, rows: Rows) -> bool:
        return when is None or ((row := self.row(rows)) is not None and when.holds(_RowScope(rows, row)))


def of_write(
    row: Model,
    kinds: frozenset[str],
    moved: Collection[str] = (),
    *,
    created: Collection[type[Model]] = (),
    origin: int | None = None,
    values: Mapping[str, Any] | None = None,
    is_saved: bool = False,
) -> list[RecordEvent]:
    """Make one write's event, for each registered table that holds the row or may hold it.

    `moved` names the status columns that changed, and `created` the tables that the row is new to.
    """
    raised = []
    for source, through in registry.family_of(type(row)):
        is_own, own_kinds = source is through, kinds
        if through.model in created:
            own_kinds = frozenset({Event.CREATE} if is_own else ())
        elif source.status and source.status.attname in moved:
            own_kinds |= {Event.TRANSITION}
        if own_kinds and (key := through.key_of(row)) is not None:
            raised.append(
                RecordEvent(
                    source=source,
                    key=key,
                    kinds=own_kinds,
                    origin=origin,
                    values=values or {},
                    saved=row if is_saved and is_own else None,
                    parent=None if is_own else through.model,
                )
            )
    return raised


def confirmed(record_events: Sequence[RecordEvent], heard: Collection[str]) -> Sequence[RecordEvent]:
    """Drop the events for a child's table that does not hold the row. Only those with a `heard` label are looked up."""
    if not any(event.parent for event in record_events):
        return record_events
    asked: dict[tuple[Registration, type[Model]], list[str]] = defaultdict(list)
    for event in record_events:
        if event.parent and event.source.label in heard:
            asked[event.source, event.parent].append(event.key)
    keys: dict[tuple[Registration, str], str] = {}
    for (child, parent), wanted in asked.items():
        link = parent._meta.pk.attname
        for theirs, own in rows_of(child.model).filter(**{f"{link}__in": wanted}).values_list(link, "pk"):
            keys[child, key_text(parent, theirs)] = key_text(child.model, own)
    return [
        replace(event, key=keys[event.source, event.key], parent=None) if event.parent else event
        for event in record_events
        if not event.parent or (event.source, event.key) in keys
    ]


@dataclass(frozen=True)
class _RowScope:
    rows: Rows
    row: Model
    vars: Mapping[str, Any] = field(default_factory=dict)
    action: str | None = None

    def read(self, path: Path) -> Any:
        return self.rows.read(self.row, path)
