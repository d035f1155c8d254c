"""Deleting a record cancels its instances, or is refused for their sake, and starts `onDelete` processes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.apps import apps
from django.db.models import Model, QuerySet
from django.db.models.signals import class_prepared, post_delete, pre_delete
from django.dispatch import receiver

import errorcodes
from flows.db.primary import alias, atomic, rows_of
from flows.engine.events import deletion
from flows.engine.events.dispatching import dispatch
from flows.exceptions import DeleteRefused
from flows.hooks.wrapping import wrap
from flows.keys import key_of
from flows.language.graph import Event
from flows.models import ProcessInstance, Started
from flows.records.events import PURGE, RecordEvent
from flows.registry import concrete, labels_of, registry

_DELETE = frozenset({Event.DELETE})
_LAST_VALUES = "flows_last_values"


def watch(model: type[Model]) -> None:
    # A child needs nothing: deleting it deletes its parent row too, with signals of its own.
    for candidate in apps.get_models():
        if concrete(candidate) is model:
            _connect(candidate)
    wrap(model, "delete", _in_savepoint)


def _in_savepoint(delete: Callable[..., Any], row: Model, /, *args: Any, **kwargs: Any) -> Any:
    """Delete in a savepoint, so that a refusal leaves the caller's transaction usable."""
    with atomic():
        return delete(row, *args, **kwargs)


def refusal(record: Model) -> DeleteRefused | None:
    """Why the record may not be deleted now, if it may not."""
    return deletion.refusal(type(record), ProcessInstance.objects.for_record(record).live())


@receiver(class_prepared)
def _watch_late_proxy(sender: type[Model], **kwargs: Any) -> None:
    registration = registry.models.get(concrete(sender)._meta.label_lower)
    if registration and registration.model is concrete(sender):
        _connect(sender)


def _connect(model: type[Model]) -> None:
    pre_delete.connect(_before_delete, sender=model)
    post_delete.connect(_after_delete, sender=model)


def _event(record: Model) -> RecordEvent:
    return RecordEvent(
        source=registry.models[concrete(type(record))._meta.label_lower], key=key_of(record), kinds=_DELETE
    )


def _before_delete(instance: Model, using: str, **kwargs: Any) -> None:
    if using != alias():
        return
    record_event = _event(instance)
    source = record_event.source
    if source.deleted and not rows_of(source.model).filter(source.not_deleted, pk=instance.pk).exists():
        record_event = replace(record_event, kinds=_DELETE | {PURGE})
    dispatch([record_event])
    if last_values := deletion.last_values(record_event):
        vars(instance)[_LAST_VALUES] = last_values


def _after_delete(instance: Model, using: str, origin: Any = None, **kwargs: Any) -> None:
    """Cancel the record's instances. This comes after the delete, whose lock on the record must come before theirs."""
    if using != alias():
        return
    record_event = _event(instance)
    # Its key may be used again, by another record.
    Started.objects.filter(record_model=record_event.source.label, record_key=record_event.key).delete()
    unfinished, last_values = deletion.instances_of([record_event]), vars(instance).pop(_LAST_VALUES, None)
    if not unfinished.exists():
        return
    deleted: Any = origin.model if isinstance(origin, QuerySet) else type(origin)
    # A parent's delete takes its child's row with it, but that is the same record and no cascade.
    is_direct = origin is None or labels_of(deleted)[-1] == labels_of(type(instance))[-1]
    if is_direct and (refused := refusal(instance)):
        raise errorcodes.coded(refused)
    deletion.cancel(unfinished, last_values)
