"""A forked worker must not share its parent's pooled connections, and django-q2 closes only those that are in use."""

from __future__ import annotations

from typing import Any

from django.db import connections

#: Never closed or collected here, since their sockets are still the parent's.
_inherited: list[Any] = []


def forget_pools() -> None:
    for database in connections.all(initialized_only=True):
        pools = getattr(database, "_connection_pools", {})
        if database.alias in pools:
            _inherited.append((pools.pop(database.alias), database.connection))
            database.connection = None
