"""Reads and writes many of the engine's own rows at a time.

PostgreSQL gets them as a single JSON parameter, which costs a small part of what `bulk_create` and `bulk_update`
spend on building SQL.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from django.db.models import CharField, FloatField, IntegerField, JSONField, Model, TextField
from django.db.models.base import ModelState
from django.db.models.expressions import RawSQL

from flows.db.primary import Row, connection, execute, fetch, read, rows_of

Values = Mapping[str, Any]

# Cached, since nearly all of a batch's rows carry the same time.
_isoformat = lru_cache(maxsize=4)(datetime.isoformat)
to_json = json.JSONEncoder(default=_isoformat, separators=(",", ":"), check_circular=False).encode


class Writes:
    """Writes to different rows, whose order does not matter. PostgreSQL gets them as one statement, at `send`."""

    def __init__(self) -> None:
        self._database = connection()
        self._statements: list[str] = []
        self._params: list[str] = []

    def insert(self, model: type[Model], rows: Sequence[Values]) -> None:
        if rows and self._database.vendor == "postgresql":
            self._statements.append(_insert_statement(model))
            self._params.append(to_json(rows))
        elif rows:
            columns, blank = columns_of(model), dict.fromkeys(columns_of(model)) | defaults_of(model)
            placeholders = ", ".join(["%s"] * len(columns))
            statement = f"INSERT INTO {model._meta.db_table} ({column_list(model)}) VALUES ({placeholders})"
            self._execute_for_each(statement, model, columns, [{**blank, **row} for row in rows])

    def update(self, model: type[Model], columns: Sequence[str], rows: Sequence[Model]) -> None:
        if not rows or not columns:
            return
        database, table, fields = self._database, model._meta.db_table, _fields(model)
        if database.vendor == "postgresql":
            changes = ", ".join(f'"{fields[column].column}" = given."{column}"' for column in columns)
            # The ids are also given as an array: the planner cannot see into the JSON, and might scan the whole table.
            self._statements.append(
                f"UPDATE {table} SET {changes} FROM {_given(model, ('id', *columns))}"
                f" WHERE {table}.id = given.id AND {table}.id = ANY(%s)"
            )
            self._params.append(to_json([values_of(row, ("id", *columns)) for row in rows]))
            self._params.append(_id_array(row.pk for row in rows))
            return
        changes = ", ".join(f'"{fields[column].column}" = %s' for column in columns)
        statement = f"UPDATE {table} SET {changes} WHERE id = %s"
        self._execute_for_each(statement, model, (*columns, "id"), [row.__dict__ for row in rows])

    def delete(self, model: type[Model], ids: Sequence[int]) -> None:
        if ids and self._database.vendor == "postgresql":
            self._statements.append(f"DELETE FROM {model._meta.db_table} WHERE id = ANY(%s)")
            self._params.append(_id_array(ids))
        else:
            delete(model, ids)

    def send(self) -> None:
        if self._statements:
            *others, last = self._statements
            parts = ", ".join(f"write{number} AS ({statement})" for number, statement in enumerate(others))
            execute(f"WITH {parts} {last}" if others else last, self._params)

    def _execute_for_each(self, statement: str, model: type[Model], columns: Sequence[str], rows: list[Any]) -> None:
        """Run the statement once for each row, on SQLite. Text and numbers need no conversion."""
        database, fields = self._database, _fields(model)
        params = [[row[column] for column in columns] for row in rows]
        for index, field in enumerate(map(fields.get, columns)):
            if field and not isinstance(field, CharField | TextField | IntegerField | FloatField):
                for values in params:
                    values[index] = field.get_db_prep_save(values[index], database)
        with database.cursor() as cursor:
            cursor.executemany(statement, params)


def insert(model: type[Model], rows: Sequence[Values]) -> list[int]:
    """Insert rows given by column name, with defaults for the rest, and return their ids in order."""
    if not rows:
        return []
    if connection().vendor != "postgresql":
        return [row.pk for row in rows_of(model).bulk_create([model(**values) for values in rows])]
    return [pk for (pk,) in fetch(f"{_insert_statement(model)} RETURNING id", [to_json(rows)])]


def delete(model: type[Model], ids: Sequence[int]) -> None:
    if ids:
        execute(f"DELETE FROM {model._meta.db_table} WHERE id IN ({id_list(ids)})")


def objects(model: type[Row], rows: Sequence[Sequence[Any]]) -> list[Row]:
    """Build model objects from rows of `id` and `columns_of(model)`, at a third of the cost of calling the class."""
    database, names = connection(), ("id", *columns_of(model))
    converters = _converters(model, database.alias, database.vendor)
    made = []
    for row in rows:
        made.append(obj := model.__new__(model))
        attributes = obj.__dict__
        attributes.update(zip(names, row, strict=True))
        for name, convert, column in converters:
            attributes[name] = convert(attributes[name], column, database)
        obj._state = ModelState()
        obj._state.adding, obj._state.db = False, database.alias
    return made


def select(model: type[Row], condition: str = "TRUE", *params: Any) -> list[Row]:
    query = f"SELECT id, {column_list(model)} FROM {model._meta.db_table} WHERE {condition}"
    return objects(model, read(query, params))


def _literals(values: Values) -> dict[str, str]:
    """Quote the values as PostgreSQL constants, with `%` escaped for a statement that also takes parameters."""
    compose = connection().ops.compose_sql  # type: ignore[attr-defined]
    return {
        column: compose("%s", [to_json(value) if isinstance(value, dict) else value]).replace("%", "%%")
        for column, value in values.items()
    }


def id_list(ids: Iterable[int]) -> str:
    return ", ".join(f"{pk:d}" for pk in ids)


def among(ids: Iterable[int]) -> RawSQL:
    """Write ids as SQL for an `__in` lookup. Django takes longer to prepare a list than the database to use it."""
    return RawSQL(id_list(ids) or "NULL", ())


def values_of(row: Model, columns: Sequence[str]) -> dict[str, Any]:
    attributes = row.__dict__
    return {column: attributes[column] for column in columns}


@cache
def columns_of(model: type[Model]) -> tuple[str, ...]:
    """The attribute names of every field but the id."""
    return tuple(_fields(model))


@cache
def _fields(model: type[Model]) -> dict[str, Any]:
    return {field.attname: field for field in model._meta.concrete_fields if not field.primary_key}


@cache
def defaults_of(model: type[Model]) -> dict[str, Any]:
    """The default of each column that cannot be null."""
    return {column: field.get_default() for column, field in _fields(model).items() if not field.null}


@cache
def _converters(model: type[Model], *database_key: str) -> list[tuple[str, Any, Any]]:
    """List the functions that turn each column's database value into Python's. `database_key` only keys the cache."""
    database = connection()
    columns = {name: field.cached_col for name, field in _fields(model).items() if not field.is_relation}
    return [
        (name, _from_json if isinstance(column.target, JSONField) else convert, column)
        for name, column in columns.items()
        for convert in (*database.ops.get_db_converters(column), *column.get_db_converters(database))
    ]


def _from_json(text: str | None, *unused: Any) -> Any:
    return None if text is None else {} if text == "{}" else json.loads(text)


@cache
def column_list(model: type[Model], prefix: str = "") -> str:
    """The SQL names of `columns_of(model)`."""
    return ", ".join(f'{prefix}"{field.column}"' for field in _fields(model).values())


@cache
def _insert_statement(model: type[Model]) -> str:
    """Build PostgreSQL's INSERT from a JSON parameter, with defaults for the columns that a row lacks."""
    defaults = _literals({column: value for column, value in defaults_of(model).items() if value is not None})
    values = [f'coalesce("{c}", {defaults[c]})' if c in defaults else f'"{c}"' for c in columns_of(model)]
    given = _given(model, columns_of(model))
    return f"INSERT INTO {model._meta.db_table} ({column_list(model)}) SELECT {', '.join(values)} FROM {given}"


def _id_array(ids: Iterable[int]) -> str:
    return f"{{{id_list(ids)}}}"


@lru_cache(maxsize=256)
def _given(model: type[Model], columns: tuple[str, ...]) -> str:
    """Build the SQL that reads a JSON parameter as a table named `given`."""
    types = {"id": "bigint"} | {name: field.db_type(connection()) for name, field in _fields(model).items()}
    typed = ", ".join(f'"{column}" {types[column]}' for column in columns)
    return f"json_to_recordset(%s) AS given({typed})"
