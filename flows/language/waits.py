"""Compiles waits: for a length of time, a date, an event, a message or a condition."""

from __future__ import annotations

from typing import Any

from flows.language import graph
from flows.language.conditions import compile_condition
from flows.language.context import Context
from flows.language.members import (
    Column,
    Kind,
    find_column,
    find_date,
    find_path,
    find_registered,
    find_status,
    kind_of,
    label,
    members,
    points_at,
    related,
)
from flows.language.operands import Vocabulary
from flows.language.outline import Draft
from flows.language.problems import Location, Refused, listed, needed, shown, tolerant
from flows.language.schema import WaitArgs
from flows.registry import Registration, registry

#: The keys that end a wait, each with the other keys that it takes.
_COMPANIONS = {
    "after": (),
    "until": (),
    "onCreate": ("via", "when", "expire"),
    "onUpdate": ("via", "when", "expire"),
    "onTransition": ("via", "when", "expire"),
    "message": ("key", "into", "expire"),
    "if": ("expire",),
}
ENDINGS = tuple(_COMPANIONS)
_OWNERS = {
    "via": "an event",
    "when": "an event",
    "key": "a message",
    "into": "a message",
    "expire": "an event, a message or a condition",
}


def build_wait(draft: Draft, context: Context, common: dict[str, Any]) -> graph.Node:
    keys: WaitArgs = draft.args.keys
    at = draft.args.location.at
    endings = draft.args.among(ENDINGS)
    if not endings:
        draft.args.lacks(f"a wait needs something to wait for. Add one of {listed(ENDINGS)}.")
        raise Refused
    if len(endings) > 1:
        raise at(endings[1]).refuse(
            f"a wait has one ending, and this has {listed(endings)}. Keep one; to give up on an event, use `expire`."
        )
    ending = endings[0]
    for key in draft.args.among(tuple(_OWNERS)):
        if key not in _COMPANIONS[ending]:
            at(key).refuse(f"it belongs to a wait for {_OWNERS[key]}, and does nothing beside `{ending}`. Remove it.")
    if ending == "after":
        return graph.TimedWait(**common, timer=graph.Timer(after=keys.after, then=draft.route("next")))
    if ending == "until":
        until = find_date(context.need_record(at(ending)).model, needed(keys.until), at(ending))
        return graph.TimedWait(**common, timer=graph.Timer(until=until, then=draft.route("next")))
    if keys.expire:
        common = common | {"expire": graph.Timer(after=keys.expire.after, then=draft.route("expire"))}
    if ending == "message":
        return _message_wait(keys, context, draft.args.location, common)
    if ending == "if":
        return _condition_wait(needed(keys.if_), context, at("if"), common)
    return _event_wait(graph.Event(ending), draft, context, common)


def _message_wait(keys: WaitArgs, context: Context, location: Location, common: dict[str, Any]) -> graph.Node:
    message = needed(keys.message)
    if message == context.started_by:
        location.at("message").refuse(
            f"every {shown(message)} starts an instance of this process, so none is left for it to wait for. "
            "Give the later message another name."
        )
    if keys.into:
        context.check_into(keys.into, location.at("into"))
    key = find_key(keys.key.strip(), context, location.at("key")) if keys.key else None
    produces = frozenset({keys.into}) if keys.into else None
    return graph.MessageWait(**common, message=message, key=key, into=keys.into, produces=produces)


def find_key(text: str, context: Context, location: Location) -> graph.FieldValue | graph.VarValue:
    """Find the var or the field that holds a key: of the message to wait for, or of a limit."""
    is_field = context.record is not None and text.partition(".")[0] in members(context.record.model)
    var = graph.VarValue.among(context.vars, text.removeprefix("vars."))
    if var and is_field:
        location.refuse_new(f"{shown(var.name)} is both a field and a var. Rename the var.")
    if var and context.vars[var.name]:
        raise location.refuse(f"the var {shown(var.name)} is a secret, and a key is stored. Use another.")
    if var:
        return var
    if text.startswith("vars.") or not (context.record or context.record_refused):
        context.check_var(text.removeprefix("vars."), location)
        raise Refused
    path = find_path(context.need_record(location).model, text, location)
    if kind_of(path[-1]) in (Kind.FLAG, Kind.DATE, Kind.JSON):
        raise location.refuse(f"{label(path[-1])} is {kind_of(path[-1])}, and a key is text or a number. Name another.")
    return graph.FieldValue(path=path)


def _condition_wait(text: str, context: Context, location: Location, common: dict[str, Any]) -> graph.Node:
    condition = needed(compile_condition([text], context.vocabulary(), location))
    if condition.paths:
        context.need_live_record(location)
    for model in dict.fromkeys(related(relation) for path in condition.paths for relation in path[:-1]):
        if registry.registration_of(model) is None:
            location.refuse(
                f"it reads `{model.__name__}`, which is not registered, so the wait would not hear of a change. "
                f"Add `flows.register({model.__name__})`."
            )
    return graph.ConditionWait(**common, condition=condition)


def _event_wait(event: graph.Event, draft: Draft, context: Context, common: dict[str, Any]) -> graph.Node:
    keys: WaitArgs = draft.args.keys
    at = draft.args.location.at
    source = find_registered(needed(keys.on_create or keys.on_update or keys.on_transition), at(event.value))
    if event is graph.Event.TRANSITION:
        tolerant(find_status)(source, at(event.value))
    return graph.EventWait(
        **common,
        event=event,
        source=source,
        when=compile_condition(keys.when, Vocabulary(model=source.model), at("when")) if keys.when else None,
        via=_via(event, source, draft, context),
    )


def _via(event: graph.Event, source: Registration, draft: Draft, context: Context) -> Column | None:
    record = context.need_live_record(draft.args.location.at(event.value))
    location, name = draft.args.location.at("via"), draft.args.keys.via
    links = [field for field in source.model._meta.concrete_fields if points_at(field, record.model)]
    offer = f"Name its foreign key to the record: {listed(field.name for field in links) or 'it has none'}."
    if name:
        via = find_column(source.model, name, location)
        if via not in links:
            raise location.refuse(f"{label(via)} does not point at `{record.model.__name__}`. {offer}")
        return via
    if draft.args.faulty:
        raise Refused
    if source is not record:
        raise location.refuse(f"it is required, to tell which `{source.model.__name__}` is this record's. {offer}")
    if event is graph.Event.CREATE:
        raise draft.args.location.at(event.value).refuse(
            "the record already exists, so this wait would never end. Wait for `onUpdate`, or for another model."
        )
    return None
