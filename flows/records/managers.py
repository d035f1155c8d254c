"""Gives a record the class that the site's own code would get for it."""

from __future__ import annotations

from typing import Any

from django.db.models import Model, QuerySet
from django.db.models.query import ModelIterable

from flows.db.primary import alias
from flows.registry import registry


def class_for(model: type[Model]) -> type[Model]:
    """The class to query: the proxy, if the table was registered only through one."""
    registration = registry.models.get(model._meta.label_lower)
    return registration.loaded_as if registration else model


def recast(model: type[Model], rows: list[Model]) -> list[Model]:
    """Load the rows again through the default manager, if it chooses each row's class as django-polymorphic's does."""
    queryset = _choosing_queryset(model) if rows and model.__subclasses__() else None
    if queryset is None:
        return rows
    # The engine sees the rows that a manager hides.
    queryset.query.clear_where()
    found = {row.pk: row for row in queryset.using(alias()).filter(pk__in=[row.pk for row in rows]).order_by()}
    return [found.get(row.pk, row) for row in rows]


def _choosing_queryset(model: type[Model]) -> QuerySet[Any] | None:
    try:
        queryset = model._default_manager.all()
    except Exception:
        # A manager that insists on a current tenant or user cannot serve a worker.
        return None
    return None if queryset._iterable_class is ModelIterable else queryset
