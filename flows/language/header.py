"""Compiles a process's own keys: its record, trigger, vars, `abortOn`, `whenDeleted` and `oneAtATime`."""

from __future__ import annotations

from flows.language import graph
from flows.language.conditions import compile_condition
from flows.language.context import Context
from flows.language.members import Column, Kind, find_column, find_registered, find_status, kind_of, label, writable
from flows.language.operands import Vocabulary
from flows.language.problems import Location, listed, needed, shown, tolerant
from flows.language.schema import AbortKeys, ProcessKeys, TriggerKeys
from flows.language.validation import Checked, keys_of
from flows.language.values import field_value
from flows.language.waits import find_key

TIMESTAMP_LENGTH = len("yyyyMMddHHmmss")


def _events(keys: TriggerKeys) -> dict[graph.Event, str]:
    return {event: model for event in graph.Event if (model := getattr(keys, keys_of(TriggerKeys)[event]))}


@tolerant
def bind_record(process: Checked[ProcessKeys], context: Context) -> None:
    keys, at = process.keys, process.location.at
    misspelt = process.faulty - keys_of(ProcessKeys).keys()
    context.record_refused = bool(process.among(("trigger", "record")) or misspelt)
    if keys.trigger:
        events, context.started_by = _events(keys.trigger), keys.trigger.on_message
        if keys.record and events.keys() - {graph.Event.MESSAGE}:
            at("record").refuse("the `trigger` already names the model. Keep `record` only to start by hand alone.")
        if not events and "trigger" in process.faulty:
            return
        if len(events) != 1:
            raise at("trigger").refuse(
                f"it takes exactly one of {listed(graph.Event)}, and has {listed(events) or 'none'}."
            )
        [(event, model)] = events.items()
        context.deleted = event is graph.Event.DELETE
        if context.started_by:
            context.record_refused = bool(process.among(("record",)) or misspelt)
        else:
            context.record = find_registered(model, at("trigger", event.value))
    if keys.record and not context.record:
        context.record = find_registered(keys.record, at("record"))
    context.record_refused &= context.record is None


def bind_vars(process: Checked[ProcessKeys], context: Context) -> None:
    context.vars_refused = "vars" in process.faulty or bool(process.faulty - keys_of(ProcessKeys).keys())
    for index, var in enumerate(process.keys.vars):
        at = process.location.at("vars", index).at
        if var.name in context.vars:
            at("name").refuse(f"the var {shown(var.name)} is declared twice. Keep one.")
        elif var.name in ("action", "true", "false", "null"):
            at("name").refuse(f"{shown(var.name)} has a meaning of its own in conditions. Rename the var.")
        if var.clear_after and var.clear_after not in context.drafts:
            offer = at().suggest(var.clear_after, context.drafts)
            at("clearAfter").refuse(f"there is no step {shown(var.clear_after)}.{offer}")
        context.vars[var.name] = var.clear_after


def build_trigger(keys: TriggerKeys, context: Context, location: Location, defect: str | None) -> graph.Trigger | None:
    event = next(iter(_events(keys)), None)
    if event is None:
        return None
    when = business_key = None
    with location.problems.defects() as reasons:
        if keys.repeat and context.deleted:
            location.at("repeat").refuse(
                "a record is deleted only once, so it does nothing with `onDelete`. Remove it."
            )
        _check_message_keys(keys, context, location)
        if record := context.record:
            if event is graph.Event.TRANSITION:
                tolerant(find_status)(record, location.at(event.value))
            if keys.when:
                when = compile_condition(keys.when, Vocabulary(model=record.model), location.at("when"))
            business_key = _business_key(keys, context, location)
    return graph.Trigger(
        event=event,
        when=when,
        business_key=business_key,
        timestamp_key=bool(business_key and keys.business_key_strategy),
        repeat=keys.repeat,
        message=keys.on_message or "",
        into=keys.into,
        defect=" ".join(reasons) or defect,
    )


def _check_message_keys(keys: TriggerKeys, context: Context, location: Location) -> None:
    """Refuse the keys that do nothing with `onMessage`, or without it."""
    at = location.at
    if not keys.on_message:
        if keys.into:
            at("into").refuse("it takes a message's payload, and does nothing without `onMessage`. Remove it.")
        return
    if keys.into:
        context.check_into(keys.into, at("into"))
    if keys.repeat:
        at("repeat").refuse("every message starts an instance, so it does nothing with `onMessage`. Remove it.")
    if keys.business_key_strategy:
        at("businessKeyStrategy").refuse("the message's key is the business key, so none is ever blank. Remove it.")
    for key, value in (("when", keys.when), ("businessKey", keys.business_key)):
        if value and not (context.record or context.record_refused):
            at(key).refuse("it reads the record, and the process has none. Give the process a `record`.")


@tolerant
def _business_key(keys: TriggerKeys, context: Context, location: Location) -> Column | None:
    record, strategy = needed(context.record), location.at("businessKeyStrategy")
    field = find_column(record.model, keys.business_key, location.at("businessKey")) if keys.business_key else None
    if keys.business_key_strategy:
        context.need_live_record(strategy)
        if field is None:
            raise strategy.refuse("it fills the field that `businessKey` names. Add a `businessKey`.")
        is_free_text = kind_of(writable(field, strategy)) is Kind.TEXT and not field.choices and field != record.status
        if not is_free_text or (field.max_length or TIMESTAMP_LENGTH) < TIMESTAMP_LENGTH:
            raise strategy.refuse(
                f"{label(field)} cannot hold a timestamp. Name a text field of {TIMESTAMP_LENGTH} characters or more."
            )
        together = [
            *record.model._meta.unique_together,
            *(c.fields for c in record.model._meta.total_unique_constraints),
        ]
        if field.unique or any(field.name in names for names in together):
            raise strategy.refuse(
                f"{label(field)} is unique, and two records saved in one second would get the same timestamp."
                " Fill it in your own code."
            )
    return field


def cleanup_step(keys: AbortKeys | None, context: Context, location: Location) -> str | None:
    """The step that `abortOn` runs, if it names one."""
    if keys is None or keys.then in (None, "end"):
        return None
    name = needed(keys.then)
    draft = context.drafts.get(name)
    if draft is None:
        location.at("then").refuse(f"there is no step {shown(name)}.{location.suggest(name, context.drafts)}")
    elif not (draft.is_setter or "compensate" in draft.args.written or draft.doubtful):
        location.at("then").refuse(
            f"{shown(name)} is neither a setter nor `compensate`, which alone can follow an abort."
        )
    return name


@tolerant
def build_abort(keys: AbortKeys, cleanup: str | None, context: Context, location: Location) -> graph.AbortOn:
    status = find_status(context.need_live_record(location), location)
    if None in keys.status:
        raise location.at("status").refuse("null is not a status. Name one.")
    statuses = [
        tolerant(field_value)(status, name, location.at("status", index)) for index, name in enumerate(keys.status)
    ]
    return graph.AbortOn(statuses=tuple(map(needed, statuses)), then=cleanup)


@tolerant
def line_key(text: str, context: Context, location: Location) -> graph.FieldValue | graph.VarValue:
    """The field or var that `oneAtATime` names."""
    return find_key(text.strip(), context, location)
