"""Deleting a record cancels its instances, or is refused for their sake, and starts `onDelete` processes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from django.apps import apps
from django.db.models import Model, QuerySet
from django.db.models.signals import class_prepared, post_delete, pre_delete
from django.dispatch import receiver

import errorcodes
from flows.db.primary import alias, atomic
from flows.engine import cancelling
from flows.engine.events import delivery
from flows.engine.events.dispatching import dispatch
from flows.exceptions import DeleteRefused
from flows.hooks.wrapping import wrap
from flows.keys import key_of
from flows.language.graph import Event
from flows.models import ProcessInstance, Started
from flows.models.definitions import graph_of
from flows.records.events import RecordEvent
from flows.registry import concrete, labels_of, registry

_DELETE = frozenset({Event.DELETE})


def watch(model: type[Model]) -> None:
    # A child needs nothing: deleting it deletes its parent row too, with signals of its own.
    for candidate in apps.get_models():
        if concrete(candidate) is model:
            _connect(candidate)
    wrap(model, "delete", _in_savepoint)


def _in_savepoint(delete: Callable[..., Any], row: Model, /, *args: Any, **kwargs: Any) -> Any:
    """So that a refusal leaves the caller's transaction usable."""
    with atomic():
        return delete(row, *args, **kwargs)


def refusal(record: Model) -> DeleteRefused | None:
    """Why the record may not be deleted now, if it may not."""
    for process, digest in (
        ProcessInstance.objects.for_record(record).live().values_list("process", "definition__digest")
    ):
        if graph_of(digest).refuses_delete:
            return DeleteRefused(
                f"This {record._meta.verbose_name} cannot be deleted while {process} is running for it."
            )
    return None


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
    if using == alias():
        dispatch([_event(instance)])


def _after_delete(instance: Model, using: str, origin: Any = None, **kwargs: Any) -> None:
    """After, because the delete's own lock on the record must come before those on its instances."""
    if using != alias():
        return
    record_event = _event(instance)
    record = {"record_model": record_event.source.label, "record_key": record_event.key}
    # Its key may be used again, by another record.
    Started.objects.filter(**record).delete()
    # One that was started by this delete has the record's last values, and needs no more.
    live = ProcessInstance.objects.live().filter(**record).values_list("pk", "memory")
    ids = [pk for pk, memory in live if "snapshot" not in memory]
    if not ids:
        return
    deleted: Any = origin.model if isinstance(origin, QuerySet) else type(origin)
    # A parent's delete takes its child's row with it, but that is the same record and no cascade.
    is_direct = origin is None or labels_of(deleted)[-1] == labels_of(type(instance))[-1]
    if is_direct and (refused := refusal(instance)):
        raise errorcodes.coded(refused)
    delivery.abort(dict.fromkeys(ids, delivery.Abort(cancelling.RECORD_DELETED)))
