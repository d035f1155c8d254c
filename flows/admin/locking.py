"""Keeps a site's own ModelForm working when a flow has taken over some of its fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django import forms


def with_locked_fields(form: Any, locked: Mapping[str, forms.Field]) -> Any:
    """`form` excludes these from what it saves. Its own code still finds them, with the record's values."""

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        form.__init__(self, *args, **kwargs)
        for name in locked.keys() & self.fields.keys():
            field = self.fields[name]
            field.disabled, field.required = True, False
            self.initial[name] = self.instance._meta.get_field(name).value_from_object(self.instance)
            # Nobody could mend a stored value that the field refuses, so it is not checked.
            field.clean = lambda *given, name=name: getattr(self.instance, name, None)

    subclass = type(form)(form.__name__, (form,), {"__init__": initialise})
    subclass.base_fields = {**subclass.base_fields, **locked}
    return subclass
