"""Hears a soft delete: a save(), or a queryset's own delete(), that sets the column named in `register(deleted=)`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

from django.db.models import Model, QuerySet

import errorcodes
from flows.db.primary import alias, atomic, connection, rows_of
from flows.engine.events import deletion
from flows.engine.events.dispatching import dispatch
from flows.language.graph import Event
from flows.records import events, stale
from flows.records.events import RecordEvent
from flows.registry import registry

_KINDS = frozenset({Event.DELETE, events.SOFT_DELETE})
_CHUNK = 1000
#: On the connection, during a queryset's delete(): the model and key of each row whose soft delete has been heard.
_HEARD = "flows_soft_deleted"


def columns_of(model: type[Model]) -> list[str]:
    """The columns that mark a row of the model as deleted."""
    return [source.deleted.attname for source, _ in registry.family_of(model) if source.deleted]


def of_save(row: Model, before: Mapping[str, Any], origin: int | None) -> list[RecordEvent]:
    """Return the events of a write that has just deleted the row, or raise if an instance refuses that."""
    were_clear = [name for name in columns_of(type(row)) if not before.get(name, True) and row.__dict__.get(name)]
    # Read back, since the object may hold an expression.
    stored = stale.read(type(row), row.pk, were_clear) if were_clear else None
    if not stored:
        return []
    raised = events.of_write(row, _KINDS, origin=origin)
    return _heard(
        type(row), [each for each in raised if each.source.deleted and stored.get(each.source.deleted.attname)]
    )


def watch(model: type[Model]) -> None:
    """Hook the delete() of the model's own querysets, which is often an update() and so sends no signal."""
    for manager in model._meta.managers:
        # A manager may be unable to make a queryset outside a request.
        with suppress(Exception):
            kind: Any = type(manager.get_queryset())
            if kind.delete is not QuerySet.delete and not hasattr(kind.delete, _HEARD):
                kind.delete = _hearing(kind.delete)


def _hearing(delete: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(delete)
    def hook(queryset: QuerySet[Any], *args: Any, **kwargs: Any) -> Any:
        source = registry.registration_of(queryset.model)
        if not (source and source.deleted) or queryset.select_for_update().db != alias():
            return delete(queryset, *args, **kwargs)
        state, table = vars(connection()), rows_of(source.model)
        is_outermost, heard = _HEARD not in state, state.setdefault(_HEARD, set())
        try:
            with atomic():
                chosen = table.filter(source.not_deleted, pk__in=queryset.values("pk"))
                keys = list(chosen.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True))
                result = delete(queryset, *args, **kwargs)
                for start in range(0, len(keys), _CHUNK):
                    rows = table.filter(pk__in=keys[start : start + _CHUNK]).exclude(source.not_deleted)
                    raised = [each for row in rows for each in events.of_write(row, _KINDS)]
                    missed = [e for e in raised if e.source.deleted == source.deleted and _identity(e) not in heard]
                    dispatch(_heard(source.model, missed))
                return result
        finally:
            if is_outermost:
                del state[_HEARD]

    setattr(hook, _HEARD, True)
    return hook


def _heard(model: type[Model], raised: list[RecordEvent]) -> list[RecordEvent]:
    if refused := deletion.refusal(model, deletion.instances_of(raised)):
        raise errorcodes.coded(refused)
    vars(connection()).get(_HEARD, set()).update(map(_identity, raised))
    return raised


def _identity(event: RecordEvent) -> tuple[str, str]:
    return event.source.label, event.key
