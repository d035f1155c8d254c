"""The operator's actions: what each calls, who may take it, and which rows it applies to.

A filter selects only the rows that an action applies to. A row that is named by id is always passed on, so that the
operation can say why it refuses it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from django.db.models import Max, Q, QuerySet

from flows.language.graph import Node
from flows.models import Incident, Token
from flows.models.incidents import Resolution
from flows.models.instances import Activity, InstanceQuerySet
from flows.operations import interventions, permissions, reruns, selection
from flows.operations.base import Result
from flows.operations.selection import Filter
from flows.state import TokenState


class Scope(Enum):
    """What an action works on."""

    FAILING_PATH = auto()
    UNFINISHED_INSTANCE = auto()
    #: One that ended on an error route.
    ROUTED_INSTANCE = auto()


@dataclass(frozen=True)
class Action:
    name: str
    run: Callable[..., Result]
    permission: str
    scope: Scope
    #: The states of the tokens that it can be taken on.
    states: Collection[str] = ()


RETRY = Action("retry", interventions.retry, permissions.RETRY, Scope.FAILING_PATH, interventions.FAILING)
SKIP = Action("skip", interventions.skip, permissions.SKIP, Scope.FAILING_PATH, interventions.STUCK)
ROUTE = Action("route", interventions.take_error_route, permissions.ROUTE, Scope.FAILING_PATH, interventions.STUCK)
CANCEL = Action("cancel", interventions.cancel, permissions.CANCEL, Scope.UNFINISHED_INSTANCE, tuple(TokenState))
RERUN = Action("rerun", reruns.rerun, permissions.RERUN, Scope.ROUTED_INSTANCE)
ALL = (RETRY, SKIP, ROUTE, RERUN, CANCEL)


def for_state(state: str) -> list[Action]:
    """The actions that a token in this state may allow. Its step can rule some out: see `for_path`."""
    return [action for action in ALL if state in action.states]


def for_path(state: str, step: Node | None) -> list[Action]:
    """The actions on one path that a token in this state, at this step, allows."""
    fits = {
        RETRY: True,
        SKIP: step is None or step.is_skippable,
        ROUTE: step is not None and step.failure.handled,
    }
    return [action for action in for_state(state) if fits.get(action)]


def for_incident(incident: Incident) -> list[Action]:
    if not incident.resolution:
        return [*for_path(TokenState.STALLED, incident.instance.graph.steps.get(incident.step)), CANCEL]
    return [RERUN] if incident.resolution == Resolution.ROUTED else []


def instance_targets(action: Action, where: Filter) -> QuerySet[Any]:
    """What to pass to the action for a filter on instances: the instances, or their tokens or incidents."""
    if where.ids is not None and not where.path_conditions:
        return selection.instances(where)
    if action.scope is Scope.UNFINISHED_INSTANCE:
        return selection.instances(where).unfinished()
    instances = selection.instances(where.without_path_conditions())
    if action.scope is Scope.ROUTED_INSTANCE:
        # An ended instance is at no step, so `step`, `code` and `group` describe the failure that was routed.
        failures = Incident.objects.filter(resolution=Resolution.ROUTED, **where.path_conditions)
        return instances.filter(activity=Activity.COMPLETED, pk__in=failures.values("instance_id"))
    if where.group is not None:
        return Incident.objects.open().filter(instance__in=instances, **where.path_conditions)
    reached = has_failed(action) | _asked_for(action, where)
    return Token.objects.filter(reached, instance__in=instances, **where.path_conditions)


def incident_targets(action: Action, where: Filter) -> QuerySet[Incident]:
    """What to pass to the action for a filter on incidents."""
    if where.ids is not None:
        return selection.incidents(where)
    state = Resolution.ROUTED if action.scope is Scope.ROUTED_INSTANCE else "open"
    matching = selection.incidents(replace(where, state=where.state or state))
    return once_per_instance(action, matching & selection.incidents(Filter(state=state)))


def migration_targets(where: Filter, version: int | None = None) -> InstanceQuerySet:
    """The live instances on a version before `version`, which is by default the current one."""
    instances = selection.instances(where)
    if where.ids is not None:
        return instances
    is_older = Q(definition__is_current=False) if version is None else Q(definition__version__lt=version)
    return instances.live().filter(is_older)


def once_per_instance(action: Action, rows: QuerySet[Any]) -> QuerySet[Any]:
    """For an action on whole instances, keep only the newest of each instance's incidents or tokens."""
    if action.scope is Scope.FAILING_PATH or isinstance(rows, InstanceQuerySet):
        return rows
    return rows.filter(pk__in=rows.order_by().values("instance_id").annotate(newest=Max("pk")).values("newest"))


def has_failed(action: Action) -> Q:
    """Match the tokens that an action on paths reaches by default. A failed external task is on offer again."""
    failed = Q(state__in=interventions.FAILING) | Q(
        state__in=(TokenState.OFFERED, TokenState.LIMITED), attempts_used__gt=0
    )
    return failed & Q(state__in=action.states)


def _asked_for(action: Action, where: Filter) -> Q:
    """Match the held, limited and offered tokens that the filter asks for. Skipping one by accident loses its work."""
    by_id, states = where.ids is not None, []
    if by_id or where.state in (Activity.RUNNING, Activity.RETRYING, Activity.WAITING):
        states.append(TokenState.HELD)
    if where.state == Activity.WAITING or (by_id and where.step is not None):
        states += [TokenState.OFFERED, TokenState.LIMITED]
    return Q(state__in=[state for state in states if by_id or state in action.states])
