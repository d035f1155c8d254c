"""`instances/`: starting and reading instances, and their history."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from django.db.models import Model, Prefetch, QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields, filters
from flows.api.limits import PlaceSerializer
from flows.api.pages import PageQuery
from flows.api.records import RecordField
from flows.api.views import FlowView, operation
from flows.exceptions import InvalidInput
from flows.models import HistoryEntry, ProcessDefinition, ProcessInstance, Token
from flows.models.instances import Activity, State
from flows.operations import definitions, limits, records, selection, starting, turns
from flows.operations.permissions import START, VIEW_INSTANCES


class BehindSerializer(fields.Output):
    instance = serializers.IntegerField(source="first.pk", help_text="The one whose turn it is.")
    activity = fields.one_of("FirstActivity", Activity.values, source="first.activity")
    ahead = serializers.IntegerField(help_text="How many instances go first.")
    wait_seconds = serializers.FloatField(source="wait", allow_null=True, help_text="An estimate, by the last turn.")


class CurrentStepSerializer(fields.Output):
    step = serializers.CharField()
    state = fields.one_of("StepState", Token.State.values)
    since = fields.Moment(source="since_at")
    attempts = serializers.IntegerField(help_text="Failed attempts since the step was reached.")
    code = serializers.IntegerField(allow_null=True, help_text="Of the latest failure.")
    message = serializers.CharField(allow_blank=True)
    next_attempt_at = fields.Moment(source="due_at", allow_null=True, help_text="Set while a retry waits or is queued.")
    timer_at = fields.Moment(source="due_at", allow_null=True, help_text="When a waiting step's next timer fires.")
    limit = serializers.SerializerMethodField(help_text="Set while it waits for a limit.")

    @extend_schema_field(PlaceSerializer(allow_null=True))
    def get_limit(self, token: Token) -> Any:
        if token.state != Token.State.LIMITED:
            return None
        return PlaceSerializer(self._places[token.pk]).data

    @cached_property
    def _places(self) -> dict[int, limits.Place]:
        return limits.places(_shown_tokens(self.root))

    def to_representation(self, instance: Token) -> dict[str, Any]:
        shown: dict[str, Any] = super().to_representation(instance)
        is_queued_again = instance.state == Token.State.READY and instance.attempts
        if instance.state != Token.State.RETRYING and not is_queued_again:
            shown["next_attempt_at"] = None
        if instance.state != Token.State.WAITING:
            shown["timer_at"] = None
        return shown


class InstanceSummarySerializer(fields.Output):
    id = serializers.IntegerField()
    process = serializers.CharField()
    version = serializers.IntegerField(source="definition.version")
    state = fields.one_of("InstanceState", State.values)
    activity = fields.one_of("Activity", Activity.values, help_text="The state, with `running` told apart.")
    record = RecordField(source="*", allow_null=True)
    business_key = serializers.SerializerMethodField(help_text="Null if you may not view the record's model.")
    priority = serializers.IntegerField(help_text="Higher goes first.")
    behind = serializers.SerializerMethodField(help_text="Set while it waits its turn under `oneAtATime`.")
    steps = CurrentStepSerializer(source="tokens", many=True, help_text="Where each path is now.")
    started_at = fields.Moment()
    ended_at = fields.Moment(allow_null=True)

    @extend_schema_field(BehindSerializer(allow_null=True))
    def get_behind(self, instance: ProcessInstance) -> Any:
        place = self._places.get(instance.pk)
        return place and BehindSerializer(place).data

    @cached_property
    def _places(self) -> dict[int, turns.Place]:
        return turns.places(_shown_tokens(self.root))

    def get_business_key(self, instance: ProcessInstance) -> str | None:
        return instance.business_key if self.context["records"].allows(instance) else None


class InstanceSerializer(InstanceSummarySerializer):
    vars = serializers.DictField(source="visible_vars", help_text="Secrets are masked.")


class HistoryEntrySerializer(fields.Output):
    id = serializers.IntegerField()
    at = fields.Moment()
    kind = fields.one_of("HistoryKind", HistoryEntry.Kind.values)
    step = serializers.CharField(allow_blank=True)
    outlet = serializers.CharField(allow_blank=True, help_text="The kind of route taken, if the path moved on.")
    target = serializers.CharField(allow_blank=True, help_text="The step that it moved to.")
    attempt = serializers.IntegerField(allow_null=True)
    duration = serializers.FloatField(allow_null=True, help_text="In seconds.")
    code = serializers.IntegerField(allow_null=True)
    message = serializers.CharField(allow_blank=True)
    actor = serializers.CharField(allow_blank=True)


class StartSerializer(fields.Input):
    process = fields.name()
    record = fields.RecordKey(required=False, allow_null=True, help_text="The record's primary key.")
    vars = serializers.DictField(required=False)
    business_key = serializers.CharField(required=False, trim_whitespace=False)
    priority = serializers.IntegerField(required=False, help_text="Higher goes first. By default, the process's.")


class InstanceQuery(filters.InstanceFilter, PageQuery):
    pass


class Instances(FlowView):
    @operation(
        "instances_list", needs=[VIEW_INSTANCES], query=InstanceQuery, returns=InstanceSummarySerializer(many=True)
    )
    def get(self, request: Request, query: filters.Given) -> Response:
        """Instances, newest first."""
        rows = _with_steps(selection.instances(filters.parsed(query, request.user))).defer("vars")
        return self.show_page(InstanceSummarySerializer, rows)

    @operation(
        "instances_start",
        needs=[START],
        body=StartSerializer,
        returns={201: InstanceSummarySerializer},
        parameters=[OpenApiParameter("Idempotency-Key", str, "header", description="Repeating it starts only once.")],
    )
    def post(self, request: Request, body: Mapping[str, Any]) -> Response:
        """Start an instance. A worker runs its first step."""
        started = starting.start(
            body["process"],
            _record(body["process"], body.get("record")),
            body.get("vars"),
            by=request.user,
            business_key=body.get("business_key"),
            priority=body.get("priority"),
            idempotency_key=request.headers.get("Idempotency-Key"),
        )
        # Leave out the vars. Otherwise a user who may only start could repeat a key to read what steps have stored.
        return self.show(InstanceSummarySerializer, _with_steps(ProcessInstance.objects.all()).get(pk=started.pk), 201)


class Instance(FlowView):
    @operation("instances_read", needs=[VIEW_INSTANCES], returns=InstanceSerializer)
    def get(self, request: Request, id: int) -> Response:
        """An instance, with its current steps and its vars."""
        return self.show(InstanceSerializer, self.find(_with_steps(ProcessInstance.objects.all()), id))


class History(FlowView):
    @operation("instances_history", needs=[VIEW_INSTANCES], query=PageQuery, returns=HistoryEntrySerializer(many=True))
    def get(self, request: Request, id: int, query: filters.Given) -> Response:
        """What has happened to an instance, oldest first."""
        instance = self.find(ProcessInstance.objects.defer("vars", "memory"), id)
        return self.show_page(HistoryEntrySerializer, instance.history.all(), "id")


def _shown_tokens(root: Any) -> list[Token]:
    """The tokens of the whole page, so that each line that they wait in is read only once."""
    page: Any = [root.instance] if isinstance(root.instance, ProcessInstance) else root.instance
    return [token for instance in page for token in instance.tokens.all()]


def _with_steps(rows: QuerySet[ProcessInstance]) -> QuerySet[ProcessInstance]:
    # Prefetch rather than join, so that the query for the page reads one table and can use its index.
    related: list[Any] = [
        Prefetch("definition", ProcessDefinition.objects.defer("source", "description")),
        Prefetch("tokens", Token.objects.defer("report", "data").order_by("pk")),
    ]
    return rows.defer("memory").prefetch_related(*related)


def _record(process: str, key: str | None) -> Model | None:
    if key is None:
        return None
    graph = definitions.find(process).graph
    if graph.record is None:
        if graph.defect:
            return None
        raise InvalidInput(f"{process} runs over no record, but was given one.")
    return records.find(graph.record.model, key)
