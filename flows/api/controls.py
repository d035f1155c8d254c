"""`pauses/` and `breakers/`: pausing and resuming work, and reading and closing breakers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields
from flows.api.actions import ReasonSerializer
from flows.api.pages import PageQuery
from flows.api.views import FlowView, operation
from flows.exceptions import NotFound
from flows.models import Pause
from flows.operations import controls
from flows.operations.permissions import PAUSE, VIEW_DEFINITIONS, VIEW_INCIDENTS


class ScopeSerializer(fields.Input):
    """Name a process, a process and one of its steps, or a breaker."""

    process = fields.name(required=False)
    step = fields.name(required=False)
    breaker = fields.name(required=False)


class NewPauseSerializer(ScopeSerializer, ReasonSerializer):
    pass


class PauseSerializer(fields.Output):
    process = serializers.CharField(allow_blank=True)
    step = serializers.CharField(allow_blank=True)
    breaker = serializers.CharField(allow_blank=True)
    paused_at = fields.Moment()
    paused_by = serializers.CharField(allow_blank=True)
    reason = serializers.CharField(allow_blank=True)


class ResumptionSerializer(fields.Output):
    queued = serializers.IntegerField(help_text="How many paused steps were queued.")


class BreakerSerializer(fields.Output):
    name = serializers.CharField(source="breaker.name")
    open = serializers.BooleanField(source="breaker.is_open")
    paused = serializers.BooleanField(source="is_paused")
    held = serializers.IntegerField(help_text="How many steps wait for it to close.")
    failures = serializers.IntegerField(source="breaker.failures", help_text="Failed attempts in a row.")
    message = serializers.CharField(source="breaker.message", allow_blank=True, help_text="Of the latest failure.")
    opened_at = fields.Moment(source="breaker.opened_at", allow_null=True)
    probes = serializers.IntegerField(source="breaker.probes")
    next_probe_at = fields.Moment(source="breaker.next_probe_at", allow_null=True)
    closes_at = fields.Moment(source="breaker.closes_at", allow_null=True, help_text="Set while a RetryAfter holds it.")


class Pauses(FlowView):
    @operation("pauses_list", needs=[VIEW_DEFINITIONS, PAUSE], query=PageQuery, returns=PauseSerializer(many=True))
    def get(self, request: Request, query: Mapping[str, Any]) -> Response:
        """What is paused, the latest first."""
        return self.show_page(PauseSerializer, Pause.objects.all())

    @operation("pauses_pause", needs=[PAUSE], body=NewPauseSerializer, returns={201: PauseSerializer})
    def post(self, request: Request, body: Mapping[str, Any]) -> Response:
        """Pause a process, a step or a breaker. Nothing that the pause covers is called, and no attempt is spent."""
        return self.show(PauseSerializer, controls.pause(**body, by=request.user), 201)


class Resume(FlowView):
    @operation("pauses_resume", needs=[PAUSE], body=ScopeSerializer, returns=ResumptionSerializer)
    def post(self, request: Request, body: Mapping[str, Any]) -> Response:
        """Lift the pause that has exactly this scope, if there is one."""
        return self.show(ResumptionSerializer, {"queued": controls.resume(**body, by=request.user)})


class Breakers(FlowView):
    @operation("breakers_list", needs=[VIEW_INCIDENTS, PAUSE], returns=fields.results(BreakerSerializer))
    def get(self, request: Request) -> Response:
        """Every breaker, by name."""
        return self.show_all(BreakerSerializer, list(controls.breaker_statuses().values()))


class OneBreaker(FlowView):
    @operation("breakers_read", needs=[VIEW_INCIDENTS, PAUSE], returns=BreakerSerializer)
    def get(self, request: Request, name: str) -> Response:
        """A breaker's state."""
        return self.show(BreakerSerializer, _status(name))


class CloseBreaker(FlowView):
    @operation("breakers_close", needs=[PAUSE], returns=BreakerSerializer)
    def post(self, request: Request, name: str) -> Response:
        """Release what a breaker holds, without waiting for a probe."""
        controls.close_breaker(name, by=request.user)
        return self.show(BreakerSerializer, _status(name))


def _status(name: str) -> controls.BreakerStatus:
    if status := controls.breaker_statuses().get(name):
        return status
    raise NotFound(f"No step names a breaker {name[:100]!r}.")
