"""Notices which tables users' code may have written, so that rows in memory are read again only then."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.db.models import Model

from flows.db.primary import connection


@contextmanager
def recording() -> Iterator[list[str]]:
    """Collect the SQL that the block sends, except for SELECTs."""
    statements: list[str] = []

    def record(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if not (text := str(sql)).startswith("SELECT"):
            statements.append(text)
        return execute(sql, *rest)

    with connection().execute_wrapper(record):
        yield statements


def may_write(statements: Iterable[str], model: type[Model]) -> bool:
    return any(map(_table_names(model).search, statements))


@cache
def _table_names(model: type[Model]) -> re.Pattern[str]:
    names = "|".join(re.escape(table._meta.db_table.strip('"')) for table in (model, *model._meta.get_parent_list()))
    return re.compile(rf"\b({names})\b")
