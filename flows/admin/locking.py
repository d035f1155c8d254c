"""Keeps a site's own ModelForm working when the fields that flows write are made read-only."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django import forms


def with_locked_fields(form: Any, locked: Mapping[str, forms.Field]) -> Any:
    """Subclass `form` to add the locked fields back, disabled and holding the record's values.

    `form` does not save these fields, but its own code may still look them up.
    """

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        form.__init__(self, *args, **kwargs)
        for name in locked.keys() & self.fields.keys():
            field = self.fields[name]
            field.disabled, field.required = True, False
            self.initial[name] = self.instance._meta.get_field(name).value_from_object(self.instance)
            # Skip validation: the user could not correct a stored value that the field refuses.
            field.clean = lambda *given, name=name: getattr(self.instance, name, None)

    subclass = type(form)(form.__name__, (form,), {"__init__": initialise})
    subclass.base_fields = {**subclass.base_fields, **locked}
    return subclass
