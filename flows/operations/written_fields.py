"""Which of a model's fields flows write, so that forms and serializers can keep them read-only."""

from __future__ import annotations

from typing import Any

from django.db.models import Field, Model

from flows.language.graph import HumanTask
from flows.models import ProcessDefinition
from flows.models.definitions import graph_of
from flows.registry import registry


def when_adding(model: type[Model]) -> list[str]:
    """Name the status and owned fields that may be left out of a new record. The user must fill in the rest."""
    return [field.name for field in _declared(model) if field.has_default() or field.has_db_default() or field.blank]


def when_changing(model: type[Model], *, with_tasks: bool = False) -> list[str]:
    """Name the status, the owned fields, and those that the current definitions write. It makes one query.

    `with_tasks` adds the fields that a task's form lets people edit.
    """
    if registry.registration_of(model) is None:
        return []
    written = set(_declared(model))
    for digest in ProcessDefinition.objects.current().values_list("digest", flat=True):
        process = graph_of(digest)
        written.update(field for step in process.steps.values() for field in step.written_fields)
        if with_tasks:
            forms = (task.form for task in process.steps_of(HumanTask).values())
            written.update(field for form in forms if form for field in form.editable)
    return [field.name for field in model._meta.concrete_fields if field in written]


def _declared(model: type[Model]) -> list[Field[Any, Any]]:
    return [field for each in registry.lineage_of(model) for field in (each.status, *each.owned) if field]
