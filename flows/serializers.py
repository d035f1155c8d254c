"""`FlowSerializerMixin`: a ModelSerializer through which a client's stale copy cannot undo what a flow wrote."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.db.models import Model
from rest_framework.fields import Field, empty
from rest_framework.serializers import ModelSerializer

from flows.operations import written_fields

if TYPE_CHECKING:
    _Base = ModelSerializer[Any]
else:
    _Base = object

__all__ = ["FlowSerializerMixin"]


class FlowSerializerMixin(_Base):
    """Makes the fields that flows write read-only. List it before ModelSerializer."""

    #: Fields of the model that flows write, and that clients may set all the same.
    flow_editable_fields: tuple[str, ...] | list[str] = ()

    def get_fields(self) -> dict[str, Field[Any, Any, Any, Any]]:
        # These need no query and hold for every request, so the API's schema shows them.
        fields = super().get_fields()
        for field in self._writing(fields, written_fields.when_adding(self.Meta.model)):
            field.read_only, field.required = True, False
        return fields

    def run_validation(self, data: Any = empty) -> Any:
        if not isinstance(self.instance, Model):
            return super().run_validation(data)
        # A request does not say what its client last read, so what people enter in tasks is kept from it too.
        locked = self._writing(self.fields, written_fields.when_changing(type(self.instance), with_tasks=True))
        for field in locked:
            field.read_only = True
        try:
            return super().run_validation(data)
        finally:
            # With `many=True`, the next item may be a new record.
            for field in locked:
                field.read_only = False

    def _writing(self, fields: Any, names: list[str]) -> list[Field[Any, Any, Any, Any]]:
        """Return the serializer's fields that would write these fields of the model, under whatever name."""
        model: Any = self.Meta.model
        columns = [model._meta.get_field(name) for name in names if name not in self.flow_editable_fields]
        sources = {source for column in columns for source in (column.name, column.attname)}
        return [field for name, field in fields.items() if (field.source or name) in sources and not field.read_only]
