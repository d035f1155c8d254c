"""`FlowFormMixin`: a ModelForm that cannot undo what a flow wrote while it was open."""

from __future__ import annotations

from typing import Any

from flows.forms.locking import lock
from flows.forms.merging import MergingForm
from flows.operations import written_fields

__all__ = ["FlowFormMixin"]


class FlowFormMixin(MergingForm):
    """Disables the fields that flows write, and saves only what the person changed. List it before ModelForm."""

    #: Fields that flows write, and that people may edit all the same.
    flow_editable_fields: tuple[str, ...] | list[str] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        find = written_fields.when_adding if self.instance._state.adding else written_fields.when_changing
        for name in find(type(self.instance)):
            if name in self.fields and name not in self.flow_editable_fields:
                lock(self, name)
