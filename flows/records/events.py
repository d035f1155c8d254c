"""Events on users' rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Model

from flows.language.graph import Condition, Path
from flows.records.rows import Rows
from flows.registry import Registration

#: Raised when a flow writes a date. Only the timers that read dates hear it.
DATE_WRITTEN = "dateWritten"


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

    def row(self, rows: Rows) -> Model | None:
        """Read back, since a saved object may hold expressions, unconverted text, or changes that were not saved."""
        row = rows.load(self.source.model, [self.key]).get(self.key)
        if row is not None:
            row.__dict__.update((name, value) for name, value in self.values.items() if name != "_state")
        return row

    def matches(self, when: Condition | None, rows: Rows) -> bool:
        return when is None or ((row := self.row(rows)) is not None and when.holds(_RowScope(rows, row)))


@dataclass(frozen=True)
class _RowScope:
    rows: Rows
    row: Model
    vars: Mapping[str, Any] = field(default_factory=dict)
    action: str | None = None

    def read(self, path: Path) -> Any:
        return self.rows.read(self.row, path)
