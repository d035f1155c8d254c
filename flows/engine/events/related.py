"""Tells the instances whose waits read a row through their record's foreign keys that the row has been written."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice

from django.db.models import Exists, OuterRef

from flows.db.primary import rows_of
from flows.engine.inbox import post
from flows.keys import key_text
from flows.language.graph import Process
from flows.models import Message, ProcessDefinition, ProcessInstance
from flows.models.definitions import graph_of
from flows.registry import labels_of

#: The event of a listener that stands for such waits.
RELATED = "related"

_CHUNK = 2000


def lookups(process: Process) -> set[tuple[str, str]]:
    """The models that its waits read beyond the record, each with the ORM's lookup from the record to it."""
    return {
        (label, "__".join(field.name for field in path[: hop + 1]))
        for path in process.watched
        for hop, relation in enumerate(path[:-1])
        for label in labels_of(relation.related_model)
    }


def notify(name: str, label: str, keys: Collection[str]) -> bool:
    """Post a change to each instance of the process that reads one of these rows. False if some may be missed."""
    live = ProcessInstance.objects.in_state("live").filter(process=name)
    in_use = ProcessDefinition.objects.filter(Exists(live.filter(definition=OuterRef("pk"))), name=name)
    processes = [graph_of(digest) for digest in in_use.values_list("digest", flat=True)]
    for record_model, record_keys in _readers(processes, label, keys):
        readers = ProcessInstance.objects.live().filter(record_key__in=record_keys, record_model=record_model)
        ids = [pk for pk, process in readers.values_list("pk", "process") if process == name]
        post([{"kind": Message.Kind.CHANGE.value, "instance_id": pk} for pk in ids])
    return all(process.is_readable for process in processes)


def _readers(processes: list[Process], label: str, keys: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """The keys of the records that lead to these rows, in chunks, each with its model's label."""
    ways = {
        (process.record.model, process.record.label, lookup)
        for process in processes
        for model, lookup in lookups(process)
        if model == label and process.record
    }
    for model, record_model, lookup in ways:
        pks = rows_of(model).filter(**{f"{lookup}__pk__in": keys}).order_by().values_list("pk", flat=True).iterator()
        while chunk := list(islice(pks, _CHUNK)):
            yield record_model, [key_text(model, pk) for pk in chunk]
