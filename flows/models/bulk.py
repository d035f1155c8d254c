"""Writes many of the engine's own rows in one statement.

PostgreSQL gets them as a single JSON parameter, which costs a small part of what `bulk_create` and `bulk_update`
spend on building SQL.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from django.db.models import Model

from flows.models.base import connection, rows_of

Values = Mapping[str, Any]

_encode = json.JSONEncoder(default=datetime.isoformat, separators=(",", ":"), check_circular=False).encode


def insert(model: type[Model], rows: Sequence[Values]) -> list[int]:
    """Insert rows given by column name, with defaults for the rest, and return their ids in order."""
    if not rows:
        return []
    database = connection()
    if database.vendor != "postgresql":
        return [row.pk for row in rows_of(model).bulk_create([model(**values) for values in rows])]
    statement, defaults = _insert_statement(model)
    with database.cursor() as cursor:
        cursor.execute(statement, [_encode([defaults | dict(values) for values in rows])])
        return [pk for (pk,) in cursor.fetchall()]


def update(model: type[Model], columns: tuple[str, ...], rows: Sequence[Model]) -> None:
    if not rows:
        return
    database, table = connection(), model._meta.db_table
    with database.cursor() as cursor:
        if database.vendor == "postgresql":
            changes = ", ".join(f'"{column}" = given."{column}"' for column in columns)
            cursor.execute(
                f"UPDATE {table} SET {changes} FROM {_given(model)} AS given WHERE {table}.id = given.id",
                [_encode([values_of(row, ("id", *columns)) for row in rows])],
            )
        else:
            fields = [_fields(model)[column] for column in columns]
            changes = ", ".join(f'"{column}" = %s' for column in columns)
            cursor.executemany(
                f"UPDATE {table} SET {changes} WHERE id = %s",
                [[*(f.get_db_prep_save(getattr(row, f.attname), database) for f in fields), row.pk] for row in rows],
            )


def delete(model: type[Model], ids: Sequence[int]) -> None:
    if ids:
        with connection().cursor() as cursor:
            cursor.execute(f"DELETE FROM {model._meta.db_table} WHERE id IN ({', '.join(f'{pk:d}' for pk in ids)})")


def values_of(row: Model, columns: Sequence[str]) -> dict[str, Any]:
    held = row.__dict__
    return {column: held[column] for column in columns}


@cache
def columns_of(model: type[Model]) -> tuple[str, ...]:
    return tuple(_fields(model))


@cache
def _fields(model: type[Model]) -> dict[str, Any]:
    return {field.attname: field for field in model._meta.concrete_fields if not field.primary_key}


@cache
def _insert_statement(model: type[Model]) -> tuple[str, dict[str, Any]]:
    columns = ", ".join(f'"{column}"' for column in columns_of(model))
    defaults = {column: field.get_default() for column, field in _fields(model).items() if not field.null}
    return (
        f"INSERT INTO {model._meta.db_table} ({columns}) SELECT {columns} FROM {_given(model)} RETURNING id",
        defaults,
    )


def _given(model: type[Model]) -> str:
    return f"json_populate_recordset(NULL::{model._meta.db_table}, %s)"
