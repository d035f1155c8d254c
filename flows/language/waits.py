"""Compiles waits: for a length of time, for a date, or for an event."""

from __future__ import annotations

from typing import Any

from flows.language import graph
from flows.language.conditions import compile_condition
from flows.language.context import Context
from flows.language.members import Column, find_column, find_date, find_registered, find_status, label, points_at
from flows.language.operands import Vocabulary
from flows.language.outline import Draft
from flows.language.problems import Refused, listed, needed, tolerant
from flows.language.schema import WaitArgs
from flows.registry import Registration

ENDINGS = ("after", "until", "onCreate", "onUpdate", "onTransition")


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
    if ending not in ("after", "until"):
        return _event_wait(graph.Event(ending), draft, context, common)
    for key in draft.args.among(("via", "when", "expire")):
        at(key).refuse(f"it belongs to a wait for an event, and does nothing beside `{ending}`. Remove it.")
    if ending == "after":
        return graph.TimedWait(**common, timer=graph.Timer(after=keys.after, then=draft.route("next")))
    until = find_date(context.need_record(at(ending)).model, needed(keys.until), at(ending))
    return graph.TimedWait(**common, timer=graph.Timer(until=until, then=draft.route("next")))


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
        expire=graph.Timer(after=keys.expire.after, then=draft.route("expire")) if keys.expire else None,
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
