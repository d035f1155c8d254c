"""What a worker should inherit from the cluster that forks it, and what it must not."""

from __future__ import annotations

import gc
import sys
from functools import cache
from importlib import import_module
from typing import Any

from django.db import connections

#: Never closed or collected here, since their sockets are still the parent's.
_inherited: list[Any] = []


def before_fork() -> None:
    if "django_q.cluster" in sys.modules:
        _preload()


@cache
def _preload() -> None:
    """Import once what each worker would: it starts sooner, and shares the memory."""
    import_module("flows.language.compiler")
    import_module("flows.worker.shifts")
    # A full collection would otherwise walk all that is loaded, stalling a worker and unsharing its pages.
    gc.collect()
    gc.freeze()


def forget_pools() -> None:
    """django-q2 closes only the connections that are in use, and not those that wait in a pool."""
    for database in connections.all(initialized_only=True):
        pools = getattr(database, "_connection_pools", {})
        if database.alias in pools:
            _inherited.append((pools.pop(database.alias), database.connection))
            database.connection = None
