"""A status write passes the model's lifecycle and gates."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import Model

from errorcodes import EngineError, is_conflict
from flows.exceptions import GateRefused, TransitionRefused, mark_as_refusal
from flows.language.graph import RowReference
from flows.records.rows import Changes, Rows
from flows.registry import Registration, registry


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


class Transition(NamedTuple):
    registration: Registration
    old: Any
    new: Any


def write(rows: Rows, row: Model, changes: Changes) -> list[Transition]:
    """Change a locked row, or refuse and change nothing. A child's row answers to its parents' rules too."""
    moving = [
        (registration, Status.of(rows, registration, row))
        for registration in registry.lineage_of(type(row))
        if (field := registration.status) and field in changes and changes[field] != getattr(row, field.attname)
    ]
    before = {field.attname: getattr(row, field.attname) for field in changes} if moving else {}
    transitions = []
    try:
        for registration, old in moving:
            for field, value in changes.items():
                setattr(row, field.attname, value)
            new = Status.of(rows, registration, row)
            _check_lifecycle(registration, old, new)
            _pass_gates(rows, registration, row, new)
            transitions.append(Transition(registration, old.value, new.value))
    except BaseException:
        for name, value in before.items():
            setattr(row, name, value)
        raise
    rows.change(row, changes)
    return transitions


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
        if not new.is_(guarded):
            continue
        try:
            with rows.flushing_before_queries():
                gate(row)
        except ValidationError as error:
            raise GateRefused(" ".join(error.messages)) from error
        except EngineError as error:
            if not is_conflict(error):
                mark_as_refusal(error)
            raise
