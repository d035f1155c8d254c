"""A status write passes the model's lifecycle and gates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import Field, Model

from errorcodes import EngineError, is_conflict
from flows.db.primary import rows_of
from flows.exceptions import GateRefused, TransitionRefused, mark_as_refusal
from flows.language.graph import RowReference
from flows.records import tracking
from flows.records.rows import Changes, Rows
from flows.registry import Registration, labels_of, registry


@dataclass(frozen=True, slots=True)
class Status:
    """A row's status. Where that is a relation, the related row's name stands for it too."""

    value: Any
    name: str | None = None

    @classmethod
    def of(cls, rows: Rows, registration: Registration, row: Model) -> Status:
        field = registration.status
        assert field is not None
        value = getattr(row, field.attname)
        return cls(value, str(getattr(rows.follow(row, field), "name", value))) if field.is_relation else cls(value)

    def __str__(self) -> str:
        return str(self.value if self.name is None else self.name)

    def is_(self, declared: Any) -> bool:
        if self.name is None:
            return bool(self.value == declared)
        if isinstance(declared, RowReference | Model):
            declared = declared.value if isinstance(declared, RowReference) else declared.pk
        return str(declared).casefold() in (str(self.value).casefold(), self.name.casefold())

    def among(self, statuses: Iterable[Any]) -> bool:
        return any(map(self.is_, statuses))


class Move(NamedTuple):
    """A change of status that a write is about to make, under one registration's rules."""

    registration: Registration
    #: The row, as an object of the registration's model or of a subclass.
    row: Model
    column: Field[Any, Any]
    old: Any


def columns_of(model: type[Model]) -> list[str]:
    registration = registry.models.get(labels_of(model)[0])
    return registration.status_columns if registration else []


def values_of(row: Model) -> dict[str, Any]:
    return {name: getattr(row, name) for name in columns_of(type(row))}


def moved(row: Model, before: Mapping[str, Any]) -> list[str]:
    return [name for name, old in before.items() if getattr(row, name) != old]


def moves(row: Model, changes: Changes) -> list[Move]:
    """The moves that the changes make. A row answers to the rules of every table that holds it, whatever its class."""
    found = []
    for registration, through in registry.family_of(type(row)):
        column = registration.status
        if column is None or column not in changes or changes[column] == (old := getattr(row, column.attname)):
            continue
        if subject := row if registration is through else _as_child(row, through, registration):
            found.append(Move(registration, subject, column, old))
    return found


def check(rows: Rows, planned: Iterable[Move], changes: Changes) -> None:
    """Raise if a lifecycle or a gate refuses. Gates see the new values, which are then taken back."""
    for registration, row, _column, _old in planned:
        if registration.lifecycle is None and registration.label not in registry.gates:
            continue
        old = Status.of(rows, registration, row)
        before = {field.attname: getattr(row, field.attname) for field in changes}
        try:
            for field, value in changes.items():
                tracking.put(row, field.attname, value)
            new = Status.of(rows, registration, row)
            _check_lifecycle(registration, old, new)
            _pass_gates(rows, registration, row, new)
        finally:
            for name, value in before.items():
                tracking.put(row, name, value)


@contextmanager
def refusals() -> Iterator[None]:
    """Surround users' code that may refuse a write, with a ValidationError or an EngineError."""
    try:
        yield
    except ValidationError as error:
        raise GateRefused(" ".join(error.messages)) from error
    except EngineError as error:
        if not is_conflict(error):
            mark_as_refusal(error)
        raise


def _as_child(row: Model, parent: Registration, child: Registration) -> Model | None:
    """The row as an object of the child, if it is one and the child has rules of its own."""
    if not child.declarations and child.label not in registry.gates:
        return None
    link = parent.model._meta.pk.attname
    found = rows_of(child.loaded_as).filter(**{link: getattr(row, link)}).order_by().first()
    if found is not None:
        # Earlier steps' writes may still be waiting in the batch.
        shared = tracking.columns(parent.model).keys() & row.__dict__.keys()
        found.__dict__.update((name, row.__dict__[name]) for name in shared)
    return found


def _check_lifecycle(registration: Registration, old: Status, new: Status) -> None:
    if registration.lifecycle is None:
        return
    allowed = [target for source, targets in registration.lifecycle.items() if old.is_(source) for target in targets]
    if not new.among(allowed):
        onward = f"only to {', '.join(map(str, allowed))}" if allowed else "nowhere"
        raise TransitionRefused(
            f"The {registration.model._meta.verbose_name} cannot go from {old} to {new}: from {old} it goes {onward}."
        )


def _pass_gates(rows: Rows, registration: Registration, row: Model, new: Status) -> None:
    for guarded, gate in registry.gates.get(registration.label, ()):
        if new.is_(guarded):
            with refusals(), rows.flushing_before_queries():
                rows.run_gate(gate, row)
