"""The operator's actions: what each calls, who may take it, and what it reaches among the instances of a filter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from django.db.models import Q, QuerySet

from flows.models import Incident, Token
from flows.models.incidents import Resolution
from flows.models.instances import Activity, InstanceQuerySet
from flows.models.tokens import TokenState
from flows.operations import interventions, permissions, reruns
from flows.operations.base import Report


class Reach(Enum):
    FAILING_PATHS = auto()
    UNFINISHED_INSTANCES = auto()
    ROUTED_INSTANCES = auto()


@dataclass(frozen=True)
class Action:
    name: str
    run: Callable[..., Report]
    permission: str
    reach: Reach


RETRY = Action("retry", interventions.retry, permissions.RETRY, Reach.FAILING_PATHS)
SKIP = Action("skip", interventions.skip, permissions.SKIP, Reach.FAILING_PATHS)
ROUTE = Action("route", interventions.take_error_route, permissions.ROUTE, Reach.FAILING_PATHS)
CANCEL = Action("cancel", interventions.cancel, permissions.CANCEL, Reach.UNFINISHED_INSTANCES)
RERUN = Action("rerun", reruns.rerun, permissions.RERUN, Reach.ROUTED_INSTANCES)


def failing_paths(instances: InstanceQuerySet, *, by_id: bool, state: str | None, **at: Any) -> QuerySet[Token]:
    """`by_id` and `state` say how the instances were chosen: a path that only waits is never reached by accident."""
    reached = Q(state__in=interventions.FAILING)
    if by_id or state:
        reached |= Q(state=TokenState.HELD) | Q(state=TokenState.OFFERED, spent__gt=0)
    if state == Activity.WAITING or (by_id and "step" in at):
        reached |= Q(state=TokenState.OFFERED)
    return Token.objects.filter(reached, instance__in=instances, **at)


def routed(instances: InstanceQuerySet, **failure: Any) -> InstanceQuerySet:
    """Those that ended on an error route, after a failure that matches."""
    failures = Incident.objects.filter(resolution=Resolution.ROUTED, **failure)
    return instances.filter(activity=Activity.COMPLETED, pk__in=failures.values("instance_id"))
