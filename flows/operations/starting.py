"""Starts instances by hand. No step runs yet, and the trigger is neither checked nor counted as having fired."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import islice
from typing import Any

from django.db.models import Model, QuerySet

from errorcodes import assign_codes
from flows.db import bulk
from flows.db.primary import alias, atomic, fetch, rows_of
from flows.db.starts import can_check_definition
from flows.engine import starts, variables
from flows.exceptions import InvalidInput, MissingCode, WrongState
from flows.keys import key_of, key_text
from flows.language import maximums
from flows.language.graph import Process
from flows.models import HistoryEntry, ProcessInstance, StartRequest, graphs
from flows.models.definitions import graph_of
from flows.models.graphs import digest_of
from flows.models.history import Kind
from flows.operations import definitions
from flows.operations.base import actor_of

_CHUNK = 2000

#: By process name, the id and digest of the version that was current.
_last_seen: dict[str, tuple[int, str]] = {}


@assign_codes()
def start(
    name: str,
    record: Model | None = None,
    vars: Mapping[str, Any] | None = None,
    *,
    by: Any = None,
    business_key: str | None = None,
    idempotency_key: str | None = None,
    priority: int | None = None,
) -> ProcessInstance:
    """Start an instance. A caller who repeats an `idempotency_key` gets the one that it started the first time."""
    is_plain = by is None and idempotency_key is None and business_key is None and priority is None
    if is_plain and (started := _start_as_last_time(name, record, vars)):
        return started
    definition_id, process, is_on = _current(name)
    own: dict[str, Any] = {} if vars is None else {"vars": variables.checked(process, vars)}
    own |= _priority(priority)
    key = _key_of(process, record)
    with atomic():
        request = None
        if idempotency_key is not None:
            shown = {name: value for name, value in own.get("vars", {}).items() if name not in process.secrets}
            asked = [name, key, business_key, shown, *_priority(priority).values()]
            request = _request(actor_of(by), idempotency_key, asked)
            if request.instance_id:
                return ProcessInstance.objects.get(pk=request.instance_id)
        _check_startable(process, is_on)
        if record is not None:
            own |= starts.keys_of(process, key, record)
        if business_key is not None:
            own["business_key"] = checked_key("business key", business_key)
        (values,) = starts.create(definition_id, process, [own])
        _note_starter([values], by)
        if request:
            request.instance_id = values["id"]
            request.save()
    return _as_instance(values)


@assign_codes()
def start_many(
    name: str,
    queryset: QuerySet[Any],
    *,
    by: Any = None,
    idempotency_key: str | None = None,
    priority: int | None = None,
) -> int:
    """Start an instance for each record, all or none, and return how many.

    A caller who repeats an `idempotency_key` starts only the records that it has not started under that key.
    """
    scope = None if idempotency_key is None else [actor_of(by), checked_key("idempotency key", idempotency_key), name]
    definition_id, process, is_on = _current(name)
    _check_startable(process, is_on)
    if not isinstance(queryset, QuerySet):
        raise InvalidInput(f"start_many takes a QuerySet, not a {type(queryset).__name__}.")
    model = _record_model(process, queryset.model)
    # Through a subquery, so that a record that a join repeats is started once.
    records = rows_of(model).filter(pk__in=queryset.values(model._meta.pk.attname)).order_by("pk")
    if process.trigger and process.trigger.business_key:
        rows = records.only(process.trigger.business_key.name).iterator(_CHUNK)
        each = (starts.keys_of(process, key_of(row), row) for row in rows)
    else:
        keys = (key_text(model, pk) for pk in records.values_list("pk", flat=True).iterator(_CHUNK))
        each = ({"record_key": key, "business_key": key} for key in keys)
    started, common = 0, _priority(priority)
    with atomic():
        while chunk := [{**own, **common} for own in islice(each, _CHUNK)]:
            if scope:
                instances = _start_once(definition_id, process, chunk, scope)
            else:
                instances = starts.create(definition_id, process, chunk)
            _note_starter(instances, by)
            started += len(instances)
    return started


def _start_once(
    definition_id: int, process: Process, each: list[dict[str, Any]], scope: list[str]
) -> list[dict[str, Any]]:
    """Start those records that have no request in this scope. A repeat waits on the first's unique index entries."""
    by_key = {digest_of(json.dumps([*scope, own["record_key"]])): own for own in each}
    StartRequest.objects.bulk_create([StartRequest(key=key) for key in by_key], ignore_conflicts=True)
    # Every committed request has its instance, so those without one were inserted just now.
    requests = StartRequest.objects.filter(key__in=by_key).order_by("pk")
    new = [request for request in requests if request.instance_id is None]
    instances = starts.create(definition_id, process, [by_key[request.key] for request in new])
    for request, instance in zip(new, instances, strict=True):
        request.instance_id = instance["id"]
    writes = bulk.Writes()
    writes.update(StartRequest, ["instance_id"], new)
    writes.send()
    return instances


def _start_as_last_time(name: str, record: Model | None, vars: Mapping[str, Any] | None) -> ProcessInstance | None:
    """Start in one statement, on the version last seen. Returns None if the ordinary way must be taken instead."""
    if name not in _last_seen or not can_check_definition():
        return None
    definition_id, digest = _last_seen[name]
    process = graphs.cached(digest)
    if process is None or process.defect or (process.trigger and process.trigger.timestamp_key):
        return None
    try:
        own: dict[str, Any] = {} if vars is None else {"vars": variables.checked(process, vars)}
        key = _key_of(process, record)
    except InvalidInput:
        return None
    own |= {} if record is None else starts.keys_of(process, key, record)
    return next(map(_as_instance, starts.create(definition_id, process, [own], if_current=digest)), None)


def _as_instance(values: dict[str, Any]) -> ProcessInstance:
    instance = ProcessInstance(**values)
    instance._state.adding, instance._state.db = False, alias()
    return instance


def _current(name: str) -> tuple[int, Process, bool]:
    """Return the id and graph of the process's current version, and whether it is switched on."""
    query = "SELECT id, digest, enabled FROM flows_processdefinition WHERE name = %s AND is_current"
    found = fetch(query, [name]) if name.isprintable() else []
    if not found:
        raise definitions.unknown(name)
    definition_id, digest, enabled = found[0]
    _last_seen[name] = definition_id, digest
    process = graph_of(digest)
    if process.defect:
        raise MissingCode(process.defect)
    return definition_id, process, enabled


def _check_startable(process: Process, is_on: bool) -> None:
    if not is_on:
        raise WrongState(f"{process.name} is switched off.")


def _record_model(process: Process, given: type[Any]) -> type[Model]:
    if process.record is None:
        raise InvalidInput(f"{process.name} runs over no record, but was given one.")
    model = process.record.model
    if not issubclass(given, model):
        raise InvalidInput(f"{process.name} runs over {model._meta.label}, not {given.__name__}.")
    return model


def _key_of(process: Process, record: Model | None) -> str:
    if record is None:
        if process.record:
            raise InvalidInput(f"{process.name} needs a record: a {process.record.model._meta.label}.")
        return ""
    _record_model(process, type(record))
    key = process.record.key_of(record) if process.record else None
    if key is None or record._state.adding:
        raise InvalidInput(f"Save the {record._meta.verbose_name} before starting {process.name} for it.")
    return key


def _priority(given: int | None) -> dict[str, Any]:
    """The column for a priority that overrides the process's, if one is given."""
    if given is None:
        return {}
    if isinstance(given, bool) or not isinstance(given, int) or abs(given) > maximums.PRIORITY:
        raise InvalidInput(f"The priority must be a whole number from {-maximums.PRIORITY:,} to {maximums.PRIORITY:,}.")
    return {"priority": int(given)}


def checked_key(what: str, key: str) -> str:
    if not isinstance(key, str) or not 0 < len(key) <= starts.LONGEST_KEY or not key.isprintable():
        raise InvalidInput(f"The {what} must be 1 to {starts.LONGEST_KEY} printable characters.")
    return key


def _request(actor: str, key: str, asked: list[Any]) -> StartRequest:
    """Get or create the row for an idempotency key. A repeat waits on its unique index until the first commits."""
    fingerprint = digest_of(json.dumps(asked, sort_keys=True))
    scoped = digest_of(json.dumps([actor, checked_key("idempotency key", key)]))
    request, _ = StartRequest.objects.get_or_create(key=scoped, defaults={"request": fingerprint})
    if request.request != fingerprint:
        raise WrongState("This idempotency key has been used for a different start.")
    return request


def _note_starter(instances: list[dict[str, Any]], by: Any) -> None:
    """Write who started the instances into their history."""
    if by is not None:
        entry = {"kind": Kind.STARTED.value, "actor": actor_of(by)}
        bulk.insert(HistoryEntry, [entry | {"instance_id": i["id"], "at": i["started_at"]} for i in instances])
