"""The operator's actions: each on one instance or incident, and on all that a filter matches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from django.urls import URLPattern, path
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields, filters, permissions
from flows.api.views import FlowView, operation
from flows.models import Incident, ProcessInstance, Token
from flows.models.incidents import Resolution
from flows.operations import interventions, reruns
from flows.operations.base import REASON_LENGTH, Report


@dataclass(frozen=True)
class Action:
    name: str
    run: Callable[..., Report]
    permission: str
    description: str
    #: Whether it is for instances that have ended on an error route, and not for live ones.
    after_routing: bool = False


ACTIONS = [
    Action("retry", interventions.retry, permissions.RETRY, "Queue the failed step now."),
    Action("skip", interventions.skip, permissions.SKIP, "Go on as if the failed step were done."),
    Action("route", interventions.take_error_route, permissions.ROUTE, "Take the failed step's `onError` now."),
    Action("cancel", interventions.cancel, permissions.CANCEL, "End the instance, with its tasks and timers."),
    Action("rerun", reruns.rerun, permissions.RERUN, "Run again from the step that took an error route.", True),
]


class ReasonSerializer(fields.Input):
    reason = serializers.CharField(default="", allow_blank=True, max_length=REASON_LENGTH, help_text="For the history.")


class SkipReasonSerializer(fields.Output):
    reason = serializers.CharField()
    count = serializers.IntegerField()


class Skips(fields.Output):
    skipped = serializers.IntegerField(help_text="How many were left as they were.")
    reasons = SkipReasonSerializer(many=True, help_text="Why they were.")


class ReportSerializer(Skips):
    queued = serializers.IntegerField(help_text="How many the action was applied to. Their steps may yet fail again.")


class Deliberate(fields.Query):
    all = serializers.BooleanField(required=False, help_text="Needed when no filter is given.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not attrs.pop("all", False) and not attrs:
            raise serializers.ValidationError("Give a filter in the query string, or `all=true`.", "no_filter")
        return super().validate(attrs)  # type: ignore[no-any-return]


class InstanceSelection(Deliberate, filters.InstanceFilter):
    pass


class IncidentSelection(Deliberate, filters.IncidentFilter):
    pass


def chosen_instances(given: filters.Given, user: Any, after_routing: bool = False) -> QuerySet[ProcessInstance]:
    """Unless the filter says which, those that the action can apply to: not every one that has ever finished."""
    if "state" in given or "id" in given:
        return filters.instances(given, user)
    if after_routing:
        routed = Incident.objects.filter(resolution=Resolution.ROUTED).values("instance_id")
        return filters.instances(given, user).filter(pk__in=routed)
    return filters.instances({**given, "state": "live"}, user)


def _chosen_incidents(given: filters.Given, user: Any, after_routing: bool) -> QuerySet[Incident]:
    return filters.incidents(given, Resolution.ROUTED if after_routing else "open")


def skips_of(report: Report) -> dict[str, Any]:
    reasons = [{"reason": reason, "count": count} for reason, count in report.skipped.most_common()]
    return {"skipped": report.skipped.total(), "reasons": reasons}


def urls() -> Iterator[URLPattern]:
    for action in ACTIONS:
        yield from _urls(action, "instance", ProcessInstance, InstanceSelection, chosen_instances)
        yield from _urls(action, "incident", Incident, IncidentSelection, _chosen_incidents)


def _urls(
    action: Action, noun: str, model: Any, selection: type[fields.Query], choose: Callable[..., QuerySet[Any]]
) -> Iterator[URLPattern]:
    name = f"{noun}s_{action.name}"
    common: dict[str, Any] = {"needs": [action.permission], "body": ReasonSerializer, "returns": ReportSerializer}

    def act(view: FlowView, targets: Any, body: Mapping[str, Any]) -> Response:
        report = action.run(targets, by=view.request.user, reason=body["reason"])
        return view.show(ReportSerializer, {"queued": report.done, **skips_of(report)})

    class OnOne(FlowView):
        @operation(name, description=f"{action.description} A refusal is a 409.", **common)
        def post(self, request: Request, id: int, body: Mapping[str, Any]) -> Response:
            return act(self, self.find(model.objects.all(), id), body)

    class OnMatching(FlowView):
        @operation(f"{name}_matching", query=selection, description=f"For each match: {action.description}", **common)
        def post(self, request: Request, query: filters.Given, body: Mapping[str, Any]) -> Response:
            targets = choose(query, request.user, action.after_routing)
            at = filters.matching(query, "step", "code")
            if model is ProcessInstance and at and not action.after_routing and action.run is not interventions.cancel:
                # The filter names a path, so an instance's other branches are left alone.
                targets = Token.objects.filter(at, instance__in=targets)
            return act(self, targets, body)

    yield path(f"{noun}s/<int:id>/{action.name}/", OnOne.as_view(), name=f"{noun}-{action.name}")
    yield path(f"{noun}s/{action.name}/", OnMatching.as_view(), name=f"{noun}s-{action.name}")
