"""Makes a flow's write through the model's own save(), or through its `set_status`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError
from django.db import Error as DatabaseError
from django.db.models import Model

from errorcodes import EngineError
from flows.db import statements
from flows.db.primary import alias, connection, rows_of
from flows.db.uncommitted import Uncommitted
from flows.exceptions import GateRefused
from flows.records import statuses, tracking
from flows.records.events import RecordEvent
from flows.records.rows import Changes
from flows.records.values import differ
from flows.registry import Registration

_CURRENT = "flows_write"
#: From `set_status`, these are faults. Any other exception is the model's way to refuse.
_FAULTS = (
    *(DatabaseError, OSError, RuntimeError, ImportError, AssertionError),
    *(ArithmeticError, AttributeError, LookupError, NameError, TypeError),
)


@dataclass(kw_only=True)
class FlowWrite:
    """A flow's write while the model's code runs. The save hooks fill it in."""

    #: The object that is being saved.
    row: Model
    #: The id of the instance that writes.
    origin: int
    #: The kinds of event that the write raises, whether or not it changes the status.
    kinds: frozenset[str]
    #: The runs, by instance id, that the writer's batch holds in memory.
    runs: Mapping[int, Any]
    #: How often `row` has been saved.
    saves: int = 0
    #: The events of every save so far, receivers' saves included. They wait until the batch is written.
    raised: list[tuple[Uncommitted, list[RecordEvent]]] = field(default_factory=list)
    #: What the model's code has sent to the database, besides saving `row`.
    statements: list[str] = field(default_factory=list)

    @property
    def events(self) -> list[RecordEvent]:
        return [event for write, events in self.raised if not write.is_rolled_back for event in events]


def current() -> FlowWrite | None:
    """The flow's write that the calling code runs inside."""
    # Not a context variable: a task that a receiver starts would inherit that, and outlive the write.
    write: FlowWrite | None = vars(connection()).get(_CURRENT)
    return write


def save(write: FlowWrite, changes: Changes, mover: Registration | None) -> None:
    """Set the values on `write.row` and store them. `mover` is the registration whose `set_status` sets the status."""
    state, row = vars(connection()), write.row
    outer, state[_CURRENT] = state.get(_CURRENT), write
    try:
        with statements.recording() as write.statements, statuses.refusals():
            for column, value in changes.items():
                is_same = column.attname in row.__dict__ and not differ(column, value, row.__dict__[column.attname])
                if not is_same and not (mover and column == mover.status):
                    setattr(row, column.attname, value)
            if mover:
                _set_status(mover, row, changes)
            # A `set_status` may save, or leave that to its caller as a state machine's transition does.
            if not write.saves or tracking.changed(row, [column.attname for column in changes]):
                row.save(using=alias())
    finally:
        state[_CURRENT] = outer


def _set_status(registration: Registration, row: Model, changes: Changes) -> None:
    column: Any = registration.status
    assert registration.set_status
    old, new = getattr(row, column.attname), changes[column]
    is_row = column.is_relation and new is not None
    status = rows_of(column.related_model).get(**{column.target_field.attname: new}) if is_row else new
    try:
        registration.set_status(row, status)
    except (ValidationError, EngineError, *_FAULTS):
        raise
    except Exception as error:
        raise GateRefused(str(error) or type(error).__name__) from error
    if getattr(row, column.attname) == old:
        raise GateRefused(f"The {row._meta.verbose_name} did not take the status {status}.")
