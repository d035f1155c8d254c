"""The one database that holds the engine's tables and the records."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, TypeVar

from django.apps import apps
from django.db import connections, models, router, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

Row = TypeVar("Row", bound=models.Model)


def table(name: str) -> Any:
    """Return an engine model by its lower-case name. The models import this package, so it cannot import them."""
    return apps.all_models["flows"][name]


def nonce() -> str:
    """A random value for a visit or a claim."""
    return os.urandom(16).hex()


def alias() -> str:
    return router.db_for_write(table("token"))


def connection() -> BaseDatabaseWrapper:
    return connections[alias()]


def atomic(*, savepoint: bool = True) -> transaction.Atomic:
    return transaction.atomic(using=alias(), savepoint=savepoint)


def fetch(query: str, params: Sequence[Any] | None = None) -> list[Any]:
    """Run plain SQL and return its rows, for the paths on which the ORM would take longer than the database."""
    with connection().cursor() as cursor:
        cursor.execute(query, params)
        return list(cursor.fetchall())


def read(query: str, params: Sequence[Any] | None = None) -> list[Any]:
    """Like `fetch`, for a query that writes and locks nothing. On a worker's thread it begins no transaction."""
    vars(connection())["is_reading"] = True
    return fetch(query, params)


def execute(statement: str, params: Sequence[Any] | None = None) -> int:
    """Like `fetch`, for a statement that gives no rows. Returns how many it changed."""
    with connection().cursor() as cursor:
        cursor.execute(statement, params)
        return int(cursor.rowcount)


class PrimaryQuerySet(models.QuerySet[Row]):
    """Reads from the database that it writes to, since a replica may be out of date."""

    @property
    def db(self) -> str:
        return self._db or alias()  # type: ignore[attr-defined]


def rows_of(model: type[Row]) -> PrimaryQuerySet[Row]:
    """Every row of a user's model, whatever its managers hide."""
    return PrimaryQuerySet(model)


def is_lock_timeout(error: BaseException) -> bool:
    """Whether a statement gave up waiting for a row's lock."""
    return getattr(error.__cause__, "sqlstate", None) == "55P03"
