"""Merges what a person changed in a ModelForm with what has been stored since the form was shown.

The page carries one hidden input, with a fingerprint of each field's value as it was stored then. There is one for
the form and not one for each field, because a list of a hundred forms must stay under Django's limit on posted fields.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode

from django import forms
from django.db.models import FileField, Model
from django.forms.models import InlineForeignKeyField
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from flows.db.primary import connection, rows_of
from flows.forms import fingerprints
from flows.forms.locking import ignore_input
from flows.notify.wording import field_text
from flows.registry import registry

if TYPE_CHECKING:
    _Base = forms.ModelForm[Any]
else:
    _Base = object

_INPUT = "flows_seen"


@dataclass
class _Merge:
    #: The fields that the person left as they were shown.
    untouched: list[str] = field(default_factory=list)
    #: Those among them whose stored value has changed since.
    outdated: list[str] = field(default_factory=list)
    #: The fields that the person changed.
    edited: list[str] = field(default_factory=list)
    #: By field, the message for a conflict.
    conflicts: dict[str, str] = field(default_factory=dict)


class MergingForm(_Base):
    """A mixin for ModelForm. A form for a new record, or one posted without the hidden input, works as usual."""

    #: The field whose HTML the hidden input follows. It is the first to be rendered, so any template includes it.
    _flows_carrier: str | None = None

    def __getitem__(self, name: str) -> forms.BoundField:
        bound: Any = super().__getitem__(name)
        if "as_widget" in vars(bound) or not self._flows_column(name):
            return bound  # type: ignore[no-any-return]
        as_widget = bound.as_widget

        def with_hidden_input(*args: Any, **kwargs: Any) -> Any:
            html, self._flows_carrier = as_widget(*args, **kwargs), self._flows_carrier or name
            if self._flows_carrier != name:
                return html
            return html + forms.HiddenInput().render(self.add_prefix(_INPUT), urlencode(self._flows_shown()))

        # Django's own hidden copy of the first value would go on being posted after a merge had replaced that value.
        bound.as_widget, bound.field.show_hidden_initial = with_hidden_input, False
        return bound  # type: ignore[no-any-return]

    @cached_property
    def changed_data(self) -> list[str]:
        return [name for name in super().changed_data if name not in self._flows_merge.untouched]

    def full_clean(self) -> None:
        merge = self._flows_merge
        for name in merge.outdated:
            ignore_input(self, name)
            # If the form is shown again, it has the stored value.
            bound: Any = self[name]
            bound.value = lambda bound=bound: bound.field.prepare_value(bound.initial)
        exact = {
            column: column.value_from_object(self.instance)
            for column in map(self._flows_column, merge.untouched)
            if not column.many_to_many and not isinstance(column, FileField)
        }
        super().full_clean()
        # The trip through the browser drops microseconds and changes line ends. That is no edit.
        for column, value in exact.items():
            if self._flows_fingerprint(self.instance, column.name) == self._flows_stored[column.name]:
                setattr(self.instance, column.attname, value)
        for name, message in merge.conflicts.items():
            self.add_error(name, forms.ValidationError(message, code="conflict"))

    @cached_property
    def _flows_stored(self) -> dict[str, str]:
        """The fingerprints of the record's values. They are first taken before validation changes the record."""
        return {name: self._flows_fingerprint(self.instance, name) for name in self.fields if self._flows_column(name)}

    def _flows_shown(self) -> dict[str, str]:
        """The fingerprints for the page. If a form is shown again after it was saved, its edits are what is stored."""
        edited, record = self._flows_merge.edited, self.instance
        latest = rows_of(type(record)).filter(pk=record.pk).first() if edited and not self.errors else None
        if latest is None:
            return self._flows_stored
        now = {name: self._flows_fingerprint(latest, name) for name in edited}
        return self._flows_stored | {
            name: now[name] for name in now if now[name] == self._flows_fingerprint(record, name)
        }

    @cached_property
    def _flows_merge(self) -> _Merge:
        merge, edits = _Merge(), dict[str, str | None]()
        if not self.is_bound:
            return merge
        stored, seen = self._flows_stored, dict(parse_qsl(str(self.data.get(self.add_prefix(_INPUT), ""))))
        for name in filter(seen.__contains__, stored):
            bound = self[name]
            if isinstance(bound.field, forms.FileField):
                entered = None if bound.field.has_changed(bound.initial, bound.data) else seen[name]
            else:
                entered = fingerprints.of_input(self._flows_column(name), bound.field, bound.data)
            if entered != seen[name]:
                edits[name] = entered
                continue
            merge.untouched.append(name)
            if stored[name] != seen[name]:
                merge.outdated.append(name)
        merge.edited, latest = list(edits), _locked(self.instance) if edits else self.instance
        for name, entered in edits.items():
            if (now := self._flows_fingerprint(latest, name)) not in (seen[name], entered):
                merge.conflicts[name] = self._flows_conflict(latest, name)
            # The next page carries this, so saving it again replaces the value that the message showed.
            stored[name] = now
        return merge

    def _flows_column(self, name: str) -> Any:
        """Return the model's field that the form's field saves to, or None if there is nothing to merge."""
        options, model = self._meta, self.instance._meta
        if self.instance._state.adding or self.fields[name].disabled:
            return None
        if name in (options.exclude or ()) or name not in (options.fields or [name]):
            return None
        if isinstance(self.fields[name], InlineForeignKeyField):
            return None
        columns = (*model.concrete_fields, *model.many_to_many)
        return next((c for c in columns if c.name == name and c.editable and not c.primary_key), None)

    def _flows_fingerprint(self, record: Model, name: str) -> str:
        column = self._flows_column(name)
        return fingerprints.of_value(column, self.fields[name], column.value_from_object(record))

    def _flows_conflict(self, record: Model, name: str) -> str:
        column, bound = self._flows_column(name), self[name]
        is_hidden = isinstance(bound.field.widget, forms.PasswordInput)
        if is_hidden or self.initial.get(name) != column.value_from_object(self.instance):
            return _("This was changed while you were editing it. Save again to replace that change with yours.")
        return _("This was changed to “%(value)s” while you were editing it. Save again to replace that.") % {
            "value": Truncator(field_text(record, column)).chars(500)
        }


def merging(form: Any) -> Any:
    """Subclass a ModelForm to merge, unless it does already."""
    if issubclass(form, MergingForm):
        return form
    subclass = type(form)(form.__name__, (MergingForm, form), {})
    # The metaclass builds the fields anew, which would lose what the admin has done to them.
    subclass.base_fields = form.base_fields
    return subclass


def _locked(record: Model) -> Model:
    """In a transaction, lock the record and read it again, so that no flow writes between the check and the save."""
    if registry.registration_of(type(record)) is None or not connection().in_atomic_block:
        return record
    return rows_of(type(record)).select_for_update(no_key=True).filter(pk=record.pk).order_by("pk").first() or record
