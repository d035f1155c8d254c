"""Which rows a filter means. The admin, the API and the commands parse their input into a `Filter`, and ask here.

`actions.py` narrows these rows to the ones that an action applies to.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from flows.exceptions import InvalidInput
from flows.keys import key_text
from flows.models import Incident, ProcessDefinition, ProcessInstance, Token, UserTask
from flows.models.incidents import IncidentQuerySet, Resolution
from flows.models.instances import UNFINISHED, Activity, InstanceQuerySet
from flows.operations.records import plainly_keyed
from flows.registry import registry

INSTANCE_STATES = (*Activity.values, "live")
INCIDENT_STATES = ("open", "resolved", *Resolution.values, "any")
TASK_STATES = (*UserTask.State.values, "any")

#: Admission for every token. Stating it keeps a join to the instances off the completed ones, which are nearly all.
OF_UNFINISHED_INSTANCE = Q(instance__activity__in=UNFINISHED)


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Conditions that must all hold. One that is None was not given."""

    #: The ids of the rows themselves, whether those are instances, incidents or tasks.
    ids: Collection[int] | None = None
    instance: int | None = None
    process: str | None = None
    version: int | None = None
    #: The id of one version of one process.
    definition: int | None = None
    state: str | None = None
    #: An instance's exact activity. As a `state`, `running` also matches `retrying` and `waiting`.
    activity: str | None = None
    step: str | None = None
    code: int | None = None
    group: str | None = None
    breaker: str | None = None
    record_model: str | None = None
    #: As `stored_key` returns it.
    record_key: str | None = None
    business_key: str | None = None
    #: A record's key, a business key, or `#` and an instance's id.
    search: str | None = None
    started_after: datetime | None = None
    started_before: datetime | None = None
    ended_after: datetime | None = None
    ended_before: datetime | None = None
    opened_after: datetime | None = None
    opened_before: datetime | None = None
    resolved_after: datetime | None = None
    created_after: datetime | None = None
    created_before: datetime | None = None
    #: Not a condition: the labels of the models whose records the user may view, or None for all.
    #: A key that the user may not see matches nothing, so that it cannot be found by guessing.
    viewable: Collection[str] | None = None

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the named conditions that were given, with their values."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    @property
    def path_conditions(self) -> dict[str, Any]:
        """The given conditions that describe one path of an instance, or one of its failures."""
        return self.given("step", "code", "group")

    def without_path_conditions(self) -> Filter:
        return replace(self, step=None, code=None, group=None)


_RECORD_CONDITIONS = ("record_model", "record_key", "business_key", "search")


def instances(where: Filter) -> InstanceQuerySet:
    """`step` and `code` match a path that the instance has now, and `group` one of its open incidents."""
    lookups = {"process": "process", "definition": "definition", **_period("started"), **_period("ended")}
    handled = ("state", "activity", "version", "step", "code", "group")
    rows = _of_record(where).filter(_condition(where, lookups, *handled))
    if where.activity is not None:
        rows = rows.with_activity(where.activity)
    if where.state is not None:
        rows = rows.in_state(where.state)
    elif where.process is not None:
        # Listing every activity lets the database use the index on (activity, process).
        rows = rows.filter(activity__in=Activity.values)
    if where.version is not None:
        versions = ProcessDefinition.objects.filter(version=where.version)
        versions = versions if where.process is None else versions.filter(name=where.process)
        rows = rows.filter(definition__in=list(versions.values_list("pk", flat=True)))
    if where.group is not None:
        return rows.filter(pk__in=Incident.objects.open().filter(**where.path_conditions).values("instance_id"))
    return rows.with_token(**where.path_conditions) if where.path_conditions else rows


def incidents(where: Filter) -> IncidentQuerySet:
    """With no `state`, only open incidents match, unless they are named by id."""
    lookups = {name: name for name in ("instance", "process", "step", "code", "group")} | _period("opened")
    lookups |= {"definition": "instance__definition", "resolved_after": "resolved_at__gte"}
    rows = Incident.objects.filter(_condition(where, lookups, "state"), _through_instance(where))
    state = where.state or ("open" if where.ids is None else "any")
    if state in ("open", "resolved"):
        return rows.filter(resolved_at__isnull=state == "open")
    return rows if state == "any" else rows.filter(resolution=state)


def tokens(where: Filter, among: QuerySet[Token]) -> QuerySet[Token]:
    lookups = {name: name for name in ("step", "code", "breaker")}
    lookups |= {"process": "instance__process", "definition": "instance__definition"}
    rows = among.filter(_condition(where, lookups), _through_instance(where))
    return rows if where.process is None else rows.filter(OF_UNFINISHED_INSTANCE)


def tasks(where: Filter, among: QuerySet[UserTask]) -> QuerySet[UserTask]:
    lookups = {name: name for name in ("instance", "process", "step")} | _period("created")
    rows = among.filter(_condition(where, lookups, "state"), _through_instance(where))
    return rows if where.state in (None, "any") else rows.filter(state=where.state)


def stored_key(label: str, text: str) -> str:
    """Spell a record's key as our tables do: a UUID, say, has several spellings. Raises Django's ValidationError."""
    registration = registry.models.get(label)
    return key_text(registration.model, text) if registration else text


def _period(event: str) -> dict[str, str]:
    return {f"{event}_after": f"{event}_at__gte", f"{event}_before": f"{event}_at__lt"}


def _condition(where: Filter, lookups: Mapping[str, str], *handled: str) -> Q:
    """Turn the conditions in `lookups` into a Q. The caller applies those in `handled`, and the record's.

    Any other is refused, since ignoring it would widen an action.
    """
    lookups = {"ids": "pk__in", **lookups}
    known = {*lookups, *handled, *_RECORD_CONDITIONS, "viewable"}
    if unknown := [name for name in where.given(*vars(where)) if name not in known]:
        raise InvalidInput(f"This list cannot be filtered by {unknown[0]}.")
    return Q(**{lookups[name]: value for name, value in where.given(*lookups).items()})


def _through_instance(where: Filter) -> Q:
    """The conditions on the record, for rows that belong to an instance."""
    return Q(instance__in=_of_record(where)) if where.given(*_RECORD_CONDITIONS) else Q()


def _of_record(where: Filter) -> InstanceQuerySet:
    """The instances that meet the conditions on the record."""
    rows = ProcessInstance.objects.filter(**where.given("record_model"))
    if where.record_key is not None:
        rows &= _with_record_key(where.record_key, where.viewable)
    if where.business_key is not None:
        rows &= _with_business_key(where.business_key, where.viewable)
    if (text := where.search) is None:
        return rows
    if text.startswith("#") and text[1:].isdecimal():
        return rows.filter(pk=int(text[1:]))
    return rows & (_with_record_key(text, where.viewable) | _with_business_key(text, where.viewable))


def _with_record_key(key: str, viewable: Collection[str] | None) -> InstanceQuerySet:
    rows = ProcessInstance.objects.filter(record_key=key)
    return rows if viewable is None else rows.filter(record_model__in=[*viewable, *plainly_keyed()])


def _with_business_key(key: str, viewable: Collection[str] | None) -> InstanceQuerySet:
    rows = ProcessInstance.objects.with_business_key(key)
    # An instance with no record has a blank label, and nothing to hide.
    return rows if viewable is None else rows.filter(record_model__in=["", *viewable])
