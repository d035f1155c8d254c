"""Compiles the steps that write fields: `setField`, `setRelationField`, `clearField` and `set`."""

from __future__ import annotations

import re
from typing import Any

from django.db.models import IntegerField

from flows.language.context import Context
from flows.language.graph import Computed, RowReference, Setter
from flows.language.members import Column, Kind, find_path, kind_of, label, related, writable
from flows.language.outline import Draft
from flows.language.problems import Location, Refused, listed, needed, shown, tolerant
from flows.language.schema import SETTER_SHAPES, SetterArgs
from flows.language.values import field_value
from flows.registry import Registration, registry

COMPUTED = {computed.value: computed for computed in Computed}
PLACEHOLDER = re.compile(r"\{[\w.]+\}")


def refuse_stray_value(draft: Draft) -> None:
    args = draft.args
    if "value" in args.written and not args.among(("setField", "setRelationField")) and not args.faulty:
        why = "`clearField` takes no value" if "clearField" in args.written else "nothing here takes a value"
        args.location.at("value").refuse(f"{why}. Remove it, or write it with `setField`.")


def one_shape(draft: Draft, shapes: tuple[str, ...]) -> str | None:
    found = draft.args.among(shapes)
    if len(found) > 1:
        raise draft.args.location.at(found[1]).refuse(
            f"a step has exactly one shape, and this has {listed(found)}. Split it into a step for each."
        )
    return found[0] if found else None


@tolerant
def build_setter(draft: Draft, context: Context) -> Setter:
    keys: SetterArgs = draft.args.keys
    shape = needed(one_shape(draft, SETTER_SHAPES))
    location = draft.args.location.at(shape)
    record = context.need_live_record(location)
    if shape == "set":
        entries = [(name, location.at(name), value, location.at(name)) for name, value in needed(keys.set).items()]
    elif shape == "clearField":
        entries = [(needed(keys.clear_field), location, None, location)]
    else:
        name = needed(keys.set_field or keys.set_relation_field)
        if keys.value is None:
            _target(record, name, location)
            if not draft.args.faulty:
                draft.args.location.at("value").refuse(f"`{shape}` needs a value. To empty a field use `clearField`.")
            raise Refused
        entries = [(name, location, keys.value, draft.args.location.at("value"))]
    after_failure = draft.name in context.after_failure
    writes = [_write(record, shape, *entry, after_failure=after_failure) for entry in entries]
    first = needed(writes[0])
    values: dict[Column, Any] = {}
    for write in map(needed, writes):
        if write.hop != first.hop:
            raise location.refuse("it writes one record, and these fields lie on several. Use a step for each record.")
        if twice := values.keys() & write.values.keys():
            raise location.refuse(f"it names {label(twice.pop())} twice. Keep one.")
        values |= write.values
    return Setter(hop=first.hop, target=first.target, values=values)


@tolerant
def _write(
    record: Registration,
    shape: str,
    name: str,
    location: Location,
    literal: Any,
    value_location: Location,
    *,
    after_failure: bool,
) -> Setter:
    hop, target, field = _target(record, name, location)
    if shape == "setRelationField" and not (kind_of(field) is Kind.ROW or field.choices or field == target.status):
        raise location.refuse(f"{label(field)} is neither a foreign key nor a choice field. Use `setField`.")
    value: Any
    if literal is None:
        value = _empty(field, target, location)
    elif isinstance(literal, str) and literal in COMPUTED:
        value = _computed(COMPUTED[literal], field, target, value_location, after_failure)
    else:
        _refuse_placeholders(str(literal), value_location)
        value = field_value(field, literal, value_location)
    if getattr(field, "auto_now", False) and value is not Computed.NOW:
        location.refuse_new(f"every save sets {label(field)} to the time, through `auto_now`. Name another field.")
    if field == target.status:
        _check_lifecycle(target, value, value_location)
    return Setter(hop=hop, target=target, values={field: value})


def _target(record: Registration, name: str, location: Location) -> tuple[Column | None, Registration, Column]:
    *hops, field = find_path(record.model, name, location)
    if len(hops) > 1:
        raise location.refuse(f"a setter reaches one hop away at most, and {shown(name)} is further. Use a delegate.")
    target = registry.registration_of(related(hops[0])) if hops else record
    if target is None or field not in target.model._meta.concrete_fields:
        model = related(hops[0]).__name__
        raise location.refuse(
            f"a flow writes only registered models, and `{model}` is not one. Add `flows.register({model})`."
        )
    return hops[0] if hops else None, target, writable(field, location, target)


def _empty(field: Column, target: Registration, location: Location) -> str | None:
    if field.null:
        return None
    if kind_of(field) is not Kind.TEXT or (not field.blank and (field.choices or field == target.status)):
        raise location.refuse(f"{label(field)} cannot be empty. Write a value to it, or let the field be null.")
    return ""


def _refuse_placeholders(text: str, location: Location) -> None:
    if inside := next((token for token in COMPUTED if token in text), None):
        raise location.refuse(f"`{inside}` must be the whole value, not part of a longer one. Write it alone.")
    if PLACEHOLDER.fullmatch(text):
        raise location.refuse(f"a setter does not fill in {shown(text)}. It writes a literal, or {listed(COMPUTED)}.")


def _computed(
    value: Computed, field: Column, target: Registration, location: Location, after_failure: bool
) -> Computed:
    is_text = kind_of(field) is Kind.TEXT
    fits, wanted = {
        Computed.NOW: (kind_of(field) is Kind.DATE, "a date or datetime field"),
        Computed.ERROR: (is_text, "a free text field"),
        Computed.ERROR_CODE: (is_text or isinstance(field, IntegerField), "a free integer or text field"),
    }[value]
    if not fits or field.choices or field == target.status:
        raise location.refuse(f"`{value.value}` goes into {wanted}, and {label(field)} is not one. Name another field.")
    if value is not Computed.NOW and not after_failure:
        raise location.refuse(
            f"no `onError` or `catch` route reaches this step, so `{value.value}` would have no failure to tell of. "
            "Route a failure here, or write a literal."
        )
    return value


def _check_lifecycle(target: Registration, status: Any, location: Location) -> None:
    if target.lifecycle is None:
        return
    reachable = [new for moves in target.lifecycle.values() for new in moves]
    if isinstance(status, RowReference):
        # Skip the check if one side gives a row's name and the other its key: comparing them takes a query.
        if any(isinstance(new, str) != isinstance(status.value, str) for new in reachable):
            return
        status = status.value
        if str(status).casefold() in (str(new).casefold() for new in reachable):
            return
    if status not in reachable:
        offer = location.suggest(str(status), map(str, reachable))
        location.refuse_new(f"nothing in the lifecycle of `{target.model.__name__}` leads to {shown(status)}.{offer}")
