"""What a cancel would leave done, unless it is asked to undo."""

from __future__ import annotations

from collections import Counter
from typing import Any

from django.db.models import QuerySet

from flows.models import ProcessInstance
from flows.models.definitions import graph_of


def left_done(targets: QuerySet[Any]) -> Counter[tuple[str, str]] | None:
    """Count the completed calls that have an `undo`, by process and step. None if no step of theirs has one.

    `targets` are instances, or their incidents or tokens.
    """
    ids = targets.order_by().values("pk" if targets.model is ProcessInstance else "instance_id")
    instances = ProcessInstance.objects.filter(pk__in=ids)
    digests = instances.values_list("definition__digest", flat=True).distinct()
    if not any(graph_of(digest).has_undos for digest in digests):
        return None
    lists = instances.filter(memory__has_key="undo").values_list("process", "memory__undo")
    return Counter(
        (process, entry["step"]) for process, entries in lists.iterator() for entry in entries if "owed" not in entry
    )
