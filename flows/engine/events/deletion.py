"""What the deletion of a record means for its live instances: they refuse it, or they are cancelled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from django.db.models import Model

from flows.engine import cancelling
from flows.engine.calls.current import Abort
from flows.engine.events import delivery
from flows.exceptions import DeleteRefused
from flows.models import ProcessInstance
from flows.models.definitions import graph_of
from flows.models.instances import InstanceQuerySet
from flows.records import snapshots
from flows.records.events import RecordEvent, confirmed
from flows.records.rows import Rows


def instances_of(record_events: Sequence[RecordEvent]) -> InstanceQuerySet:
    """The unfinished instances over the rows of these events."""
    found, labels = ProcessInstance.objects.none(), {event.source.label for event in record_events}
    record_events = confirmed(record_events, labels)
    for label in labels:
        keys = [event.key for event in record_events if event.source.label == label]
        found |= ProcessInstance.objects.filter(record_model=label, record_key__in=keys)
    return found.unfinished()


def refusal(model: type[Model], instances: InstanceQuerySet) -> DeleteRefused | None:
    """Why the record of these instances may not be deleted now, if it may not."""
    for process, digest in instances.values_list("process", "definition__digest"):
        if graph_of(digest).refuses_delete:
            return DeleteRefused(
                f"This {model._meta.verbose_name} cannot be deleted while {process} is running for it."
            )
    return None


def last_values(record_event: RecordEvent) -> dict[str, Any] | None:
    """A snapshot of a row that is about to be deleted, if an undo may need it."""
    digests = instances_of([record_event]).values_list("definition__digest", flat=True)
    if any(graph_of(digest).has_undos for digest in digests) and (row := record_event.row(Rows())):
        return snapshots.take(row)
    return None


def cancel(instances: InstanceQuerySet, snapshot: dict[str, Any] | None = None) -> None:
    """Cancel all but those that a delete has started, which have the record's last values and need no more."""
    ids = instances.exclude(memory__has_key="snapshot").values_list("pk", flat=True)
    delivery.abort(dict.fromkeys(ids, Abort(cancelling.RECORD_DELETED, last_values=snapshot)))
