"""Makes a ModelForm's fields read-only, in a way that keeps the form's own code working."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django import forms


def lock(form: Any, name: str) -> None:
    field = form.fields[name]
    field.disabled, field.required = True, False
    ignore_input(form, name)


def ignore_input(form: Any, name: str) -> None:
    """Have the field clean to the record's own value. That is not validated, since the person did not enter it."""

    def clean(*given: Any) -> Any:
        value: Any = getattr(form.instance, name, None)
        return value.all() if form.instance._meta.get_field(name).many_to_many else value

    form.fields[name].clean = clean


def with_locked_fields(form: Any, locked: Mapping[str, forms.Field]) -> Any:
    """Subclass `form` to add the locked fields back, disabled and holding the record's values.

    `form` does not save these fields, but its own code may still look them up.
    """

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        form.__init__(self, *args, **kwargs)
        for name in locked.keys() & self.fields.keys():
            lock(self, name)
            self.initial[name] = self.instance._meta.get_field(name).value_from_object(self.instance)

    subclass = type(form)(form.__name__, (form,), {"__init__": initialise})
    subclass.base_fields = {**subclass.base_fields, **locked}
    return subclass
