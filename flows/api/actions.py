"""The operator's actions: each on one instance or incident, and on all that a filter matches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from django.db.models import QuerySet
from django.urls import URLPattern, path
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields, filters
from flows.api.views import FlowView, operation
from flows.models import Incident, ProcessInstance
from flows.operations import actions
from flows.operations.actions import Action
from flows.operations.base import REASON_LENGTH, Result

_DESCRIPTIONS = {
    actions.RETRY: "Queue the failed step now.",
    actions.SKIP: "Go on as if the failed step were done.",
    actions.ROUTE: "Take the failed step's `onError` now.",
    actions.CANCEL: "End the instance, with its tasks and timers.",
    actions.RERUN: "Run again from the step that took an error route.",
}


class ReasonSerializer(fields.Input):
    reason = serializers.CharField(default="", allow_blank=True, max_length=REASON_LENGTH, help_text="For the history.")


class CancelSerializer(ReasonSerializer):
    undo = serializers.BooleanField(default=False, help_text="Also run the `undo` of each completed step.")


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


def skips_of(result: Result) -> dict[str, Any]:
    reasons = [{"reason": reason, "count": count} for reason, count in result.skipped.most_common()]
    return {"skipped": result.skipped.total(), "reasons": reasons}


def urls() -> Iterator[URLPattern]:
    for action in _DESCRIPTIONS:
        yield from _urls(action, "instance", ProcessInstance, InstanceSelection, actions.instance_targets)
        yield from _urls(action, "incident", Incident, IncidentSelection, actions.incident_targets)


def _urls(
    action: Action, noun: str, model: Any, selection: type[fields.Query], choose: Callable[..., QuerySet[Any]]
) -> Iterator[URLPattern]:
    name, description = f"{noun}s_{action.name}", _DESCRIPTIONS[action]
    takes = CancelSerializer if action is actions.CANCEL else ReasonSerializer
    common: dict[str, Any] = {"needs": [action.permission], "body": takes, "returns": ReportSerializer}

    def act(view: FlowView, targets: Any, body: Mapping[str, Any]) -> Response:
        result = action.run(targets, by=view.request.user, **body)
        return view.show(ReportSerializer, {"queued": result.done, **skips_of(result)})

    class OnOne(FlowView):
        @operation(name, description=f"{description} A refusal is a 409.", **common)
        def post(self, request: Request, id: int, body: Mapping[str, Any]) -> Response:
            return act(self, self.find(model.objects.all(), id), body)

    class OnMatching(FlowView):
        @operation(f"{name}_matching", query=selection, description=f"For each match: {description}", **common)
        def post(self, request: Request, query: filters.Given, body: Mapping[str, Any]) -> Response:
            return act(self, choose(action, filters.parsed(query, request.user)), body)

    yield path(f"{noun}s/<int:id>/{action.name}/", OnOne.as_view(), name=f"{noun}-{action.name}")
    yield path(f"{noun}s/{action.name}/", OnMatching.as_view(), name=f"{noun}s-{action.name}")
