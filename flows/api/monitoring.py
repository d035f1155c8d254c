"""`health/`, `overview/` and `metrics/`."""

from __future__ import annotations

from collections import Counter
from importlib.util import find_spec

from django.http import HttpResponse
from django.utils.log import log_response
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields
from flows.api.views import FlowView, operation
from flows.models import ProcessDefinition
from flows.operations import overview, turns
from flows.operations.health import health
from flows.operations.permissions import MONITOR, VIEW_INSTANCES

WATCHERS = [MONITOR, VIEW_INSTANCES]


class HealthSerializer(fields.Output):
    ok = serializers.BooleanField(help_text="False when work is overdue, or django-q2 is wedged.")
    q2_wedged = serializers.BooleanField(help_text="A django-q2 cluster runs no tasks, though flows go on in it.")
    open_incidents = serializers.IntegerField()
    oldest_overdue_seconds = serializers.FloatField(
        source="oldest_overdue", help_text="How long the oldest due work has waited for a worker."
    )
    oldest_blocked_seconds = serializers.FloatField(
        source="oldest_blocked", help_text="How long the oldest step has waited for a locked record."
    )
    unfetched = serializers.IntegerField(help_text="External tasks that no worker has fetched in time.")
    worker_seen_at = fields.Moment(allow_null=True)


class ProcessCountsSerializer(fields.Output):
    process = serializers.CharField()
    running = serializers.IntegerField(source="counts.running", help_text="Not counting those retrying or waiting.")
    retrying = serializers.IntegerField(source="counts.retrying")
    waiting = serializers.IntegerField(source="counts.waiting")
    stalled = serializers.IntegerField(source="counts.stalled")
    completed = serializers.IntegerField(source="counts.completed")
    cancelled = serializers.IntegerField(source="counts.cancelled")
    queued = serializers.IntegerField(source="backlog.queued", help_text="Steps that wait for a thread.")
    queued_seconds = serializers.FloatField(
        source="backlog.wait", allow_null=True, help_text="Those, at the recent pace."
    )
    behind = serializers.IntegerField(source="backlog.behind", help_text="Steps that wait for an earlier instance.")
    stalled_lines = serializers.IntegerField(source="backlog.stalled_lines", help_text="Lines whose first is stalled.")
    failures_by_hour = serializers.ListField(
        child=serializers.IntegerField(), help_text="Failed attempts in each of the last 24 hours, this one last."
    )


def counts_by_process() -> dict[str, Counter[str]]:
    """Every published process, by name, whether it has instances or not."""
    counts = overview.activity_counts()
    names = ProcessDefinition.objects.current().values_list("name", flat=True)
    return {name: counts[name] for name in sorted(names)}


class Health(FlowView):
    @operation("monitoring_health", needs=WATCHERS, returns={200: HealthSerializer, 503: HealthSerializer})
    def get(self, request: Request) -> Response:
        """Whether work is being done: 503 if some is overdue or django-q2 is wedged, and not for open incidents."""
        found = health()
        response = self.show(HealthSerializer, found, 200 if found.ok else 503)
        if not found.ok:
            # Log the 503 as a warning. Django would log an error, and so mail the site's admins at every probe.
            log_response("Flows are unhealthy: %s", request.path, response=response, request=request, level="warning")
        return response


class Overview(FlowView):
    @operation("monitoring_overview", needs=WATCHERS, returns=fields.results(ProcessCountsSerializer))
    def get(self, request: Request) -> Response:
        """For each process, its instances by activity and its recent failures."""
        failures, backlogs = overview.failures_by_hour(), turns.backlogs()
        rows = [
            {"process": name, "counts": counts, "backlog": backlogs[name], "failures_by_hour": failures[name]}
            for name, counts in counts_by_process().items()
        ]
        return self.show_all(ProcessCountsSerializer, rows)


class Metrics(FlowView):
    @operation("monitoring_metrics", needs=WATCHERS, returns={(200, "text/plain"): OpenApiTypes.STR})
    def get(self, request: Request) -> HttpResponse:
        """Metrics in Prometheus's text format."""
        if find_spec("prometheus_client") is None:
            raise NotFound("Metrics need an extra: pip install 'django-durable-flows[metrics]'.")
        from flows.api import metrics

        return HttpResponse(metrics.exposition(counts_by_process()), content_type=metrics.CONTENT_TYPE)
