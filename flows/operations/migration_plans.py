"""Finds the renames and moves of users' models in the plan of `migrate`, and has flows follow each in its commit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from django.apps import apps
from django.db.migrations import (
    AddField,
    AlterModelTable,
    CreateModel,
    DeleteModel,
    RemoveField,
    RenameField,
    RenameModel,
    SeparateDatabaseAndState,
)
from django.db.migrations.operations.base import Operation

from flows import language
from flows.language.graph import Process
from flows.models import Rename
from flows.operations import definitions, renames
from flows.registry import registry

#: Each migration, and whether it is to be unapplied.
Plan = list[tuple[Any, bool]]


@dataclass
class _Follow(Operation):
    rename: Callable[[str, str], None]
    old: str
    new: str
    #: The engine's own tables are yet to be migrated, so it leaves its work in `postponed`.
    must_wait: bool
    postponed: Callable[[], None] | None = None

    def state_forwards(self, *args: Any) -> None:
        pass

    def database_forwards(self, *args: Any) -> None:
        self._run(partial(self.rename, self.old, self.new))

    def database_backwards(self, *args: Any) -> None:
        self._run(partial(self.rename, self.new, self.old))

    def _run(self, work: Callable[[], None]) -> None:
        if self.must_wait:
            self.postponed = work
        else:
            work()


class _Change(NamedTuple):
    """An operation on the models' state. `holder` is the migration's own operation: itself, or the one around it."""

    migration: Any
    holder: Any
    operation: Any

    def label(self, name: str) -> str:
        return f"{self.migration.app_label}.{name.lower()}"

    def is_state_only(self, kind: type[Operation]) -> bool:
        if self.holder is self.operation or not isinstance(self.operation, kind):
            return False
        return not any(isinstance(other, kind) for other in self.holder.database_operations)


def prepare(plan: Plan, before: Any, *, is_engine_migrated: bool) -> None:
    """Add an operation for each rename or move, as Django does for content types. `before` has the models so far."""
    changes = _changes(plan)
    moves = dict(_moves(changes, before))
    added: dict[Any, list[_Follow]] = defaultdict(list)
    for index, change in enumerate(changes):
        operation = change.operation
        rename: Callable[[str, str], None] = renames.rename_model
        if isinstance(operation, RenameModel):
            old, new = change.label(operation.old_name), change.label(operation.new_name)
        elif isinstance(operation, RenameField):
            rename = partial(renames.rename_field, change.label(operation.model_name))
            old, new = operation.old_name, operation.new_name
        elif index in moves:
            old, new = moves[index]
        else:
            continue
        added[change.migration].append(_Follow(rename, old, new, must_wait=not is_engine_migrated))
    for migration, is_backwards in plan:
        # They run last, since a save locks the user's table before ours.
        own, ours = migration.operations, added[migration]
        migration.operations = [*ours, *own] if is_backwards else [*own, *ours]


def finish(plan: Plan, after: Any) -> list[str]:
    """Do what had to wait, and return a sentence for each model that flows use and that has gone without a trace."""
    for migration, is_backwards in plan:
        for operation in migration.operations[:: -1 if is_backwards else 1]:
            if isinstance(operation, _Follow) and operation.postponed:
                operation.postponed()
    migrated = _by_label(after).keys()
    renames.reuse_labels(migrated & registry.models.keys())
    return [
        f"Flows still use the model {label}, which is gone. If it has a new name or app, run `manage.py flows rename"
        f" {label} {_namesake(label)}`. If it was deleted, run `manage.py flows forget {label}`. Then migrate again."
        for label in sorted(renames.labels_in_use() - migrated - _by_label(apps).keys())
    ]


def replaced_fields(plan: Plan) -> list[str]:
    """A sentence for each field that a version in use names, and that the plan has removed while adding another."""
    changes = _changes([step for step in plan if not step[1]])
    added, removed = (
        [
            (each.label(each.operation.model_name), each.operation.name)
            for each in changes
            if type(each.operation) is kind
        ]
        for kind in (AddField, RemoveField)
    )
    successors = dict(added)
    doubtful = [(label, old) for label, old in removed if label in successors]
    sentences = []
    for definition in definitions.in_use() if doubtful else ():
        former = Rename.objects.former_names(definition.pk)
        for label, old in doubtful if _defects(definition.graph) else ():
            fields = {**former.fields, label: {**former.fields.get(label, {}), old: successors[label]}}
            if _defects(language.load(definition.source, replace(former, fields=fields))) != _defects(definition.graph):
                sentences.append(
                    f"{definition} names the field {label}.{old}, which is gone. If another replaces it, run `manage.py"
                    f" flows rename {label}.{old} {label}.NEW_FIELD`. If not, publish a version without it, and run"
                    f" `manage.py flows migrate --process {definition.name}`."
                )
    return sentences


def _changes(plan: Plan) -> list[_Change]:
    """In the order in which they are applied, even if the plan unapplies them."""
    return [
        _Change(migration, holder, operation)
        for migration, _is_backwards in (plan[::-1] if plan and plan[0][1] else plan)
        if migration.app_label != "flows"
        for holder in migration.operations
        for operation in (holder.state_operations if isinstance(holder, SeparateDatabaseAndState) else [holder])
    ]


def _moves(changes: list[_Change], before: Any) -> Iterator[tuple[int, tuple[str, str]]]:
    """Pair the models deleted and created without their tables, by table or else by name, at the earlier's index."""
    tables = {label: model._meta.db_table for label, model in _by_label(before).items()}
    for change in changes:
        for operation in getattr(change.holder, "database_operations", [change.holder]):
            if isinstance(operation, AlterModelTable) and operation.table:
                tables[change.label(operation.name)] = operation.table
    created = [(index, change) for index, change in enumerate(changes) if change.is_state_only(CreateModel)]
    for index, change in enumerate(changes):
        if not change.is_state_only(DeleteModel):
            continue
        old = change.label(change.operation.name)
        by_table = [pair for pair in created if _table_of(pair[1]) == tables.get(old)]
        by_name = [pair for pair in created if pair[1].operation.name_lower == change.operation.name_lower]
        if len(found := by_table or by_name) == 1:
            [(other, successor)] = found
            yield min(index, other), (old, successor.label(successor.operation.name))


def _table_of(creation: _Change) -> str:
    return creation.operation.options.get("db_table") or creation.label(creation.operation.name).replace(".", "_")


def _by_label(models: Any) -> dict[str, Any]:
    return {model._meta.label_lower: model for model in models.get_models(include_auto_created=True)}


def _namesake(label: str) -> str:
    alike = [other for other in registry.models if other.partition(".")[2] == label.partition(".")[2]]
    return alike[0] if len(alike) == 1 else "APP.NEW_MODEL"


def _defects(process: Process) -> set[str | None]:
    return {process.start_defect, *(step.defect for step in process.steps.values())} - {None}
