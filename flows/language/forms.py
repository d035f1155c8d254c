"""Checks the file's `forms` section, and builds each form for its model."""

from __future__ import annotations

from typing import Any

from flows.language.graph import Form
from flows.language.members import Column, find_column, find_path, find_registered, label, writable
from flows.language.outline import Draft
from flows.language.problems import Location, Refused, needed, shown, tolerant
from flows.language.schema import FormKeys
from flows.language.validation import Checked, validate
from flows.registry import Registration


class Forms:
    def __init__(self, entries: list[Any], location: Location, *, incomplete: bool) -> None:
        self.declared: dict[str, Checked[FormKeys]] = {}
        #: Whether a problem may have hidden a form's name, so that the list of forms is incomplete.
        self.incomplete = incomplete
        self.used: set[str] = set()
        self._bound: dict[tuple[str, Registration | None], Form | None] = {}
        for index, data in enumerate(entries):
            form = validate(FormKeys, data, location.at(index))
            if not form.keys.name:
                self.incomplete = True
            elif self.declared.setdefault(form.keys.name, form) is not form:
                form.location.at("name").refuse("another form has this name. Rename one.")

    def actions(self, task: Draft) -> list[str] | None:
        """The actions of a task's form, or None if a problem hides them."""
        if task.args.faulty:
            return None
        if not task.args.keys.form:
            return []
        form = self.declared.get(task.args.keys.form)
        return form.keys.actions if form and not form.faulty else None

    def find(self, name: str, location: Location) -> Checked[FormKeys]:
        if name not in self.declared:
            if not self.incomplete:
                location.refuse(f"`forms` has no entry {shown(name)}.{location.suggest(name, self.declared)}")
            raise Refused
        return self.declared[name]

    def bind(self, form: Checked[FormKeys], record: Registration | None) -> Form:
        """Build the form for a record's model.

        For a new file the result is cached, so that each problem is reported once. For a stored definition it is
        not, because every step that uses the form must record why it is defective.
        """
        key = (form.keys.name, record)
        if key not in self._bound or not form.location.problems.strict:
            self._bound[key] = _bind(form, record)
        return needed(self._bound[key])

    def refuse_unused(self) -> None:
        for name, form in self.declared.items():
            if name not in self.used:
                form.location.refuse(
                    "no user task names this form, so it does nothing. Use it in a `form`, or remove it."
                )


@tolerant
def _bind(form: Checked[FormKeys], record: Registration | None) -> Form:
    keys, at = form.keys, form.location.at
    if len(set(keys.actions)) < len(keys.actions):
        at("actions").refuse("it lists an action twice. Keep one.")
    if record is None:
        return Form(name=keys.name, fields={}, editable=(), actions=tuple(keys.actions))
    if keys.for_entity and find_registered(keys.for_entity, at("forEntity")) is not record:
        raise at("forEntity").refuse(
            f"the form is for {shown(keys.for_entity)}, and a process over `{record.model.__name__}` uses it. "
            "Give that process a form of its own."
        )
    paths = [tolerant(find_path)(record.model, name, at("fields", index)) for index, name in enumerate(keys.fields)]
    editable = [_editable(record, name, at("editable", index)) for index, name in enumerate(keys.editable)]
    return Form(
        name=keys.name,
        fields=dict(zip(keys.fields, map(needed, paths), strict=True)),
        editable=tuple(dict.fromkeys(map(needed, editable))),
        actions=tuple(keys.actions),
    )


@tolerant
def _editable(record: Registration, name: str, location: Location) -> Column:
    field = writable(find_column(record.model, name, location), location, record)
    if field == record.status:
        raise location.refuse(
            f"{label(field)} is the status, which only the flow moves. Offer an action, and use a setter."
        )
    return field
