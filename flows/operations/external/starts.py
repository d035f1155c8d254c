"""Starting a process for a caller who knows a record only by a key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django.db.models import Field, Model

from errorcodes import assign_codes
from flows.exceptions import InvalidInput, NotFound
from flows.models import ProcessInstance
from flows.operations import definitions, starting
from flows.operations.external.tasks import RECORD_KEY
from flows.records.lookup import rows_with


@assign_codes()
def start_by_key(name: str, values: Mapping[str, Any], business_key: str | None, *, by: Any = None) -> ProcessInstance:
    """The record is the one that the value `recordKey` names, or else the one that has this business key."""
    process, record = definitions.find(name).graph, None
    if process.record:
        model = process.record.model
        if values.get(RECORD_KEY) is not None:
            record = _record(model, model._meta.pk, values[RECORD_KEY])
        elif business_key is not None:
            record = _record(model, (process.trigger and process.trigger.business_key) or model._meta.pk, business_key)
        else:
            raise InvalidInput(
                f"{name} runs over a {model._meta.label}. Name one by `businessKey`, or by the variable `{RECORD_KEY}`."
            )
        values = {key: value for key, value in values.items() if key != RECORD_KEY or key in process.vars}
    return starting.start(name, record, values, by=by, business_key=business_key)


def _record(model: type[Model], field: Field[Any, Any], key: Any) -> Model:
    text = str(key)
    found = rows_with(model, field, text)
    described = f"{model._meta.label} whose {field.name} is {text[:100]!r}"
    if not found:
        raise NotFound(f"There is no {described}.")
    if len(found) > 1:
        raise InvalidInput(f"There is more than one {described}. Name one by the variable `{RECORD_KEY}`.")
    return found[0]
