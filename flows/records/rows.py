"""The users' rows that one piece of work has in memory: each loaded once, and written together at the end."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Field, Model

from flows.db import large_values
from flows.db.primary import connection, rows_of
from flows.exceptions import MissingRow
from flows.keys import key_of, key_text
from flows.language.graph import Path
from flows.records import managers, stale, tracking
from flows.registry import concrete, labels_of

Changes = Mapping["Field[Any, Any]", Any]


class RowLocked(Exception):
    """Someone else holds a row that the step needs."""


class Rows:
    def __init__(self, *, wait: bool = True) -> None:
        self.waits = wait
        #: Runs a gate on a row. A worker's batch puts a time limit around it.
        self.run_gate: Callable[[Callable[[Any], object], Model], object] = operator.call
        self._known: dict[type[Model], dict[str, Model]] = defaultdict(dict)
        self._locked: set[tuple[type[Model], str]] = set()
        self._related: dict[tuple[Any, Any, Any], Model | None] = {}
        self._answers: dict[Hashable, Any] = {}
        self._changes: dict[int, tuple[Model, dict[Any, Any]]] = {}
        #: The `id()` of each row in memory that users' code may have written since it was read.
        self._outdated: set[int] = set()
        #: Whether a write has gone through a model's save().
        self.has_saved = False

    def add(self, row: Model) -> None:
        self._known[concrete(type(row))][key_of(row)] = row

    def load(self, model: type[Model], keys: Collection[str]) -> dict[str, Model]:
        known = self._known[model]
        if missing := [key for key in keys if key not in known]:
            known.update((key_of(row), row) for row in rows_of(model).filter(pk__in=missing).order_by())
        return {key: known[key] for key in keys if key in known}

    def lock(self, model: type[Model], keys: Collection[str]) -> dict[str, Model | None]:
        """Lock and load rows. A deleted one is None; one that someone else holds is left out, unless we wait."""
        known = self._known[model]
        wanted = {key for key in keys if (model, key) not in self._locked}
        # A full lock would collide with the one that inserting a child takes on its parent.
        locking = rows_of(managers.class_for(model)).select_for_update(no_key=True, skip_locked=not self.waits)
        # A worker's batch holds many rows, so it leaves their very large values to be read when they are needed.
        for query in (locking,) if self.waits else large_values.small_then_large(locking):
            if not wanted:
                break
            for row in managers.recast(query.model, list(query.filter(pk__in=wanted).order_by("pk"))):
                key = key_text(model, getattr(row, model._meta.pk.attname))
                known[key] = row
                self._locked.add((model, key))
                wanted.discard(key)
        held = set()
        if wanted and not self.waits:
            held = {key_text(model, pk) for pk in rows_of(model).filter(pk__in=wanted).values_list("pk", flat=True)}
        return {key: None if key in wanted else known[key] for key in keys if key not in held}

    def lock_one(self, model: type[Model], key: str) -> Model | None:
        found = self.lock(model, [key])
        if key not in found:
            raise RowLocked
        return self.catch_up(found[key])

    def read(self, row: Model | None, path: Path) -> Any:
        for relation in path[:-1]:
            row = None if row is None else self.follow(row, relation)
        if path[-1].generated:
            self.flush()
        return None if row is None else getattr(row, path[-1].attname)

    def follow(self, row: Model, relation: Any) -> Model | None:
        """The row that a foreign key points at. It is fetched for all the rows in memory at once."""
        value = getattr(row, relation.attname)
        if value is None:
            return None
        target, model = relation.target_field, concrete(relation.related_model)
        value = target.to_python(value)
        if (target, model, value) not in self._related:
            tables = [known for table, known in self._known.items() if isinstance(row, table)]
            peers = {peer.__dict__.get(relation.attname) for known in tables for peer in known.values()} | {value}
            missing = [peer for peer in peers if peer is not None and (target, model, peer) not in self._related]
            self._related.update(dict.fromkeys((target, model, peer) for peer in missing))
            for found in rows_of(model).filter(**{f"{target.attname}__in": missing}).order_by():
                self._known[model].setdefault(key_of(found), found)
                self._related[target, model, getattr(found, target.attname)] = found
        related = self._related[target, model, value]
        # Locking it since may have brought in a newer copy.
        return None if related is None else self.catch_up(self._known[model][key_of(related)])

    def find(self, relation: Any, reference: Any) -> Any:
        """The value for a foreign key, from the related row's primary key or its `name` in any letter case."""
        return self.once((relation, reference), lambda: _find(relation, reference))

    def once(self, question: Hashable, look_up: Callable[[], Any]) -> Any:
        if question not in self._answers:
            self._answers[question] = look_up()
        return self._answers[question]

    def change(self, row: Model, changes: Changes, *, is_written: bool = False) -> None:
        """Change a row in memory. Unless that `is_written` already, the next flush writes it."""
        self.take(row, {field.attname: value for field, value in changes.items()})
        if not is_written:
            self._changes.setdefault(id(row), (row, {}))[1].update(changes)

    def take(self, row: Model, values: Mapping[str, Any]) -> None:
        """Set columns on the row, and on the objects that stand for it as a parent's or a child's."""
        for each in (row, *self._relatives(row)):
            held, columns = each.__dict__, tracking.columns(type(each))
            for name, value in values.items():
                if name in columns and (name not in held or held[name] is not value):
                    tracking.put(each, name, value)
            tracking.forget_generated(each)
            tracking.mark_rewritten(each)

    def outdate(self, is_written: Callable[[type[Model]], bool]) -> None:
        """Have the rows of the models that users' code has written read again, each when it is next needed."""
        for model, known in self._known.items():
            if is_written(model):
                self._outdated.update(map(id, known.values()))

    def catch_up(self, row: Model | None) -> Model | None:
        """Return the row, read again if it is outdated. None if it has been deleted."""
        if row is None or id(row) not in self._outdated:
            return row
        stored = stale.read(type(row), row.pk, [name for name in tracking.columns(type(row)) if name in row.__dict__])
        if stored is None:
            return None
        self._outdated.remove(id(row))
        self.take(row, stored)
        return row

    def _relatives(self, row: Model) -> list[Model]:
        if len(self._known) == 1:
            return []
        key, root = key_of(row), labels_of(type(row))[-1]
        found = (known.get(key) for model, known in self._known.items() if labels_of(model)[-1] == root)
        return [other for other in found if other is not None and other is not row]

    def flushing_before_queries(self) -> AbstractContextManager[None]:
        """Let users' code see the writes so far. If it makes no query, they stay in their batch."""

        def flush_first(execute: Callable[..., Any], *query: Any) -> Any:
            self.flush()
            return execute(*query)

        return connection().execute_wrapper(flush_first) if self._changes else nullcontext()

    def flush(self) -> None:
        """Write the changed columns, with one statement for all the rows that changed alike."""
        alike: dict[tuple[type[Model], str], tuple[dict[Any, Any], list[Model]]] = {}
        for row, changes in self._changes.values():
            signature = repr([(field.attname, value) for field, value in changes.items()])
            alike.setdefault((type(row), signature), (changes, []))[1].append(row)
        self._changes = {}
        for changes, rows in alike.values():
            self.update(rows, changes)

    def update(self, rows: list[Model], changes: Changes) -> None:
        """Write the same columns of rows of one class now, with their `auto_now` ones."""
        stamps = auto_now_stamps(rows[0])
        which = {"pk": rows[0].pk} if len(rows) == 1 else {"pk__in": [row.pk for row in rows]}
        values = stamps | {field.attname: value for field, value in changes.items()}
        rows_of(type(rows[0])).filter(**which).update(**values)
        for row in rows if stamps else ():
            row.__dict__.update(stamps)


def auto_now_stamps(row: Model) -> dict[str, Any]:
    fields = row._meta.concrete_fields
    return {field.attname: field.pre_save(row, False) for field in fields if getattr(field, "auto_now", False)}


def _find(relation: Any, reference: Any) -> Any:
    model = relation.related_model
    keys = rows_of(model).values_list(relation.target_field.attname, flat=True)
    try:
        found = list(keys.filter(pk=model._meta.pk.to_python(reference)))
    except ValidationError:
        found = []
    if not found and any(field.name == "name" for field in model._meta.concrete_fields):
        found = list(keys.filter(name=reference)[:2]) or list(keys.filter(name__iexact=reference)[:2])
    if len(found) != 1:
        amount = "more than one" if found else "no"
        raise MissingRow(f"There is {amount} {model._meta.object_name} with the key or name {reference!r}.")
    return found[0]
