"""Compiles service tasks and their failure handling. A task's shape is the key that says what it does."""

from __future__ import annotations

import re
from typing import Any

import errorcodes
from flows.language import graph, maximums
from flows.language.context import Context
from flows.language.limits import build_limit
from flows.language.mail import FAILURE_PLACEHOLDERS, failure_outside_setter, mail_fields
from flows.language.outline import Draft
from flows.language.problems import Location, Refused, listed, needed, shown
from flows.language.schema import FAILURE_KEYS, SETTER_SHAPES, SHAPES, RetryKeys, ServiceArgs
from flows.language.setters import build_setter, one_shape, refuse_stray_value
from flows.language.values import json_value
from flows.registry import registry

CODE = re.compile(r"-?[0-9]+")
#: For each of these keys, the shapes that it may be used with.
DATA_KEYS = {
    "fields": ("delegate", "call", "topic"),
    "produces": ("delegate", "call", "topic"),
    "uses": ("delegate", "call", "topic", "notify"),
    "limit": ("delegate", "call", "topic", "notify"),
}


def build_service(draft: Draft, context: Context, common: dict[str, Any]) -> graph.Node:
    keys: ServiceArgs = draft.args.keys
    at = draft.args.location.at
    shape = one_shape(draft, SHAPES)
    refuse_stray_value(draft)
    if shape is None and (draft.doubtful or "value" in draft.args.written):
        # The key that says what the step does is misspelt or missing, and that has been reported.
        raise Refused
    for key, shapes in DATA_KEYS.items():
        if key in draft.args.written and (shape or "call") not in shapes:
            at(key).refuse(f"it does nothing on a `{shape}` step: only {listed(shapes)} take it. Remove it.")
    failure = _failure_policy(draft, shape, context)
    if shape in SETTER_SHAPES:
        return graph.Write(**common, setter=needed(build_setter(draft, context)))
    if shape == "compensate":
        if needed(keys.compensate) is False:
            raise at(shape).refuse("`false` does nothing. Write `true`, or remove the step.")
        if "undo" not in context.written and not context.doubtful:
            raise at(shape).refuse("no step has an `undo`, so there is nothing to run. Add one, or remove this step.")
        return graph.Compensate(**common)
    uses = context.var_names(keys.uses, at("uses"))
    call = {**common, "failure": failure, "uses": uses, "produces": context.var_names(keys.produces, at("produces"))}
    call["limit"] = build_limit(keys.limit, context, at("limit")) if keys.limit else None
    if shape == "notify":
        return graph.Notify(**call, **mail_fields(needed(keys.notify), uses, context, at("notify")))
    fields = {name: _field(value, at("fields", name)) for name, value in (keys.fields or {}).items()}
    if shape == "topic":
        return graph.ExternalCall(**call, topic=needed(keys.topic), fields=fields)
    name = needed(keys.delegate or keys.call) if shape else draft.name
    _check_delegate(name, at(shape) if shape else draft.location, implied=shape is None)
    return graph.DelegateCall(**call, delegate=name, fields=fields)


def _field(value: Any, location: Location) -> Any:
    for name in FAILURE_PLACEHOLDERS:
        if isinstance(value, str) and f"{{{name}}}" in value:
            failure_outside_setter(f"{{{name}}}", location)
    return json_value(value)


def _check_delegate(name: str, location: Location, *, implied: bool = False) -> None:
    if name not in registry.delegates:
        lead = "a task with no shape calls the delegate of its own name, and " if implied else ""
        location.refuse(
            f"{lead}no delegate {shown(name)} is registered: `@flows.delegate`, in an app's flows.py, registers one."
            + location.suggest(name, registry.delegates)
        )


def _why_it_cannot_fail(draft: Draft, shape: str | None) -> str | None:
    if shape in SETTER_SHAPES:
        return (
            "a setter takes no failure keys: a status write is refused by the model's own gates, to the person who "
            "acted, and repeating a fixed refusal gains nothing. Remove it."
        )
    if shape == "compensate":
        return "`compensate` makes no call of its own: an `undo` that keeps failing opens an incident. Remove it."
    if shape == "notify" and draft.args.keys.notify and draft.args.keys.notify.for_each:
        return (
            "a fan-out (`notify` with `forEach`) never fails as a step, so this key could never fire. "
            "Use `outcome` and an `onNotifyFailed` trigger."
        )
    if draft.kind == "script":
        return "a `script` takes no failure keys: there is no call to fail. Make it a `serviceTask` with `delegate`."
    if shape in ("call", None):
        return "a `call`, or a task with no shape, is not covered by failure keys. Bind it with `delegate`."
    return None


def _failure_policy(draft: Draft, shape: str | None, context: Context) -> graph.FailurePolicy:
    keys: ServiceArgs = draft.args.keys
    at = draft.args.location.at
    if why := _why_it_cannot_fail(draft, shape):
        for key in draft.args.among(FAILURE_KEYS):
            at(key).refuse(why)
        return graph.FailurePolicy()
    if keys.undo:
        _check_delegate(keys.undo, at("undo"))
    caught = {name: _caught(name, at("catch", name)) for name in keys.catch or ()}
    if len(set(caught.values())) < len(caught):
        at("catch").refuse("it names one failure twice. Keep one route for each.")
    return graph.FailurePolicy(
        retry=_retry(keys.retry, at("retry")) if keys.retry else None,
        handled=keys.on_error is not None,
        on_error=draft.route("onError"),
        catch={caught[edge.label]: edge.target for edge in draft.edges if edge.outlet == "catch"},
        time_limit=keys.time_limit,
        breaker=keys.breaker,
        undo=keys.undo,
    )


def _caught(name: str, location: Location) -> str | int:
    if not name.strip() or len(name) > maximums.NAME_LENGTH:
        location.refuse(f"it takes a code, or a `BusinessError`'s name of 1 to {maximums.NAME_LENGTH} characters.")
    elif CODE.fullmatch(name):
        if not errorcodes.can_occur(int(name)):
            location.refuse_new(
                f"no failure can have the code {name} under this site's error code settings, so the route would never "
                "be taken. Catch another code or a `BusinessError`'s name, or change the settings."
            )
        return int(name)
    return name


def _retry(keys: RetryKeys, location: Location) -> graph.Retry:
    if keys.max_every and keys.backoff == 1:
        location.at("maxEvery").refuse("it caps a wait that grows, and this one does not. Add a `backoff` above 1.")
    elif keys.max_every and keys.max_every.seconds < keys.every.seconds:
        location.at("maxEvery").refuse("it is shorter than `every`, the first wait. Make it longer.")
    return graph.Retry(
        count=keys.count, every=keys.every, backoff=keys.backoff, max_every=keys.max_every, jitter=keys.jitter
    )
