"""`incidents/`: reading incidents, one by one and grouped by cause."""

from __future__ import annotations

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from errorcodes.entries import is_retryable
from flows.api import fields, filters
from flows.api.pages import LARGEST_PAGE, PAGE_SIZE, PageQuery
from flows.api.records import RecordField, with_instances
from flows.api.views import FlowView, operation
from flows.models import Incident
from flows.models.incidents import Resolution
from flows.operations import selection
from flows.operations.permissions import VIEW_INCIDENTS, VIEW_TRACEBACKS, has


class Retryable(serializers.BooleanField):
    def __init__(self, *, source: str) -> None:
        super().__init__(source=source, help_text="Whether the glossary says that the code is safe to retry.")

    def to_representation(self, value: int) -> bool:
        return is_retryable(value)


class IncidentSummarySerializer(fields.Output):
    id = serializers.IntegerField()
    instance = serializers.IntegerField(source="instance_id")
    process = serializers.CharField()
    step = serializers.CharField()
    record = RecordField(source="instance", allow_null=True)
    code = serializers.IntegerField()
    retryable = Retryable(source="code")
    message = serializers.CharField(allow_blank=True)
    group = serializers.CharField(help_text="The same for incidents that have the same cause.")
    attempts = serializers.IntegerField()
    opened_at = fields.Moment()
    resolved_at = fields.Moment(allow_null=True)
    resolution = fields.one_of("Resolution", ["", *Resolution.values], help_text="Blank while it is open.")
    resolved_by = serializers.CharField(allow_blank=True)


class IncidentSerializer(IncidentSummarySerializer):
    traceback = serializers.SerializerMethodField(help_text=f"Null without the permission `{VIEW_TRACEBACKS}`.")

    def get_traceback(self, incident: Incident) -> str | None:
        return incident.traceback if has(self.context["user"], VIEW_TRACEBACKS) else None


class IncidentGroupSerializer(fields.Output):
    group = serializers.CharField(source="key", help_text="Give it as the filter `group`.")
    count = serializers.IntegerField()
    since = fields.Moment()
    process = serializers.CharField(source="example.process")
    step = serializers.CharField(source="example.step")
    code = serializers.IntegerField(source="example.code")
    retryable = Retryable(source="example.code")
    cause = serializers.CharField(source="example.cause", allow_blank=True, help_text="Without ids and addresses.")
    newest = serializers.IntegerField(source="example.pk", help_text="The id of its newest incident.")


class IncidentQuery(filters.IncidentFilter, PageQuery):
    pass


class GroupQuery(filters.IncidentFilter):
    limit = serializers.IntegerField(default=PAGE_SIZE, min_value=1, max_value=LARGEST_PAGE)


class Incidents(FlowView):
    @operation(
        "incidents_list", needs=[VIEW_INCIDENTS], query=IncidentQuery, returns=IncidentSummarySerializer(many=True)
    )
    def get(self, request: Request, query: filters.Given) -> Response:
        """Incidents, newest first."""
        rows = selection.incidents(filters.parsed(query, request.user))
        return self.show_page(IncidentSummarySerializer, with_instances(rows.defer("traceback")))


class OneIncident(FlowView):
    @operation("incidents_read", needs=[VIEW_INCIDENTS], returns=IncidentSerializer)
    def get(self, request: Request, id: int) -> Response:
        """An incident, with its traceback."""
        return self.show(IncidentSerializer, self.find(with_instances(Incident.objects.all()), id))


class Groups(FlowView):
    @operation(
        "incidents_groups", needs=[VIEW_INCIDENTS], query=GroupQuery, returns=fields.results(IncidentGroupSerializer)
    )
    def get(self, request: Request, query: filters.Given) -> Response:
        """The matching incidents grouped by cause, the largest group first."""
        rows = selection.incidents(filters.parsed(query, request.user))
        return self.show_all(IncidentGroupSerializer, rows.groups(query["limit"]))
