"""Moving instances to a newer version of their process."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields, filters
from flows.api.actions import InstanceSelection, ReasonSerializer, Skips, skips_of
from flows.api.views import FlowView, operation
from flows.models import ProcessInstance
from flows.operations.actions import migration_targets
from flows.operations.migration import migrate
from flows.operations.permissions import MIGRATE

MOST_REFUSALS = 1000


class MigrationSerializer(ReasonSerializer):
    version = fields.number(required=False, min_value=1, help_text="By default the current one.")
    steps = serializers.DictField(child=fields.name(), required=False, help_text="New step names, by old ones.")
    dry_run = serializers.BooleanField(default=False, help_text="Only say what would happen.")


class MigrationRefusalSerializer(fields.Output):
    instance = serializers.IntegerField()
    reason = serializers.CharField()


class MigrationResultSerializer(Skips):
    dry_run = serializers.BooleanField()
    moved = serializers.IntegerField(help_text="How many were moved, or in a dry run would be.")
    refused = MigrationRefusalSerializer(many=True, help_text=f"The first {MOST_REFUSALS} that cannot move.")


class MigrationView(FlowView):
    def migrate(self, targets: Any, body: Mapping[str, Any]) -> Response:
        result = migrate(targets, by=self.request.user, **body)
        refused = [{"instance": pk, "reason": reason} for pk, reason in islice(result.refused.items(), MOST_REFUSALS)]
        shown = {"dry_run": body["dry_run"], "moved": result.done, "refused": refused, **skips_of(result)}
        return self.show(MigrationResultSerializer, shown)


class MigrateOne(MigrationView):
    @operation("instances_migrate", needs=[MIGRATE], body=MigrationSerializer, returns=MigrationResultSerializer)
    def post(self, request: Request, id: int, body: Mapping[str, Any]) -> Response:
        """Move an instance to a newer version. A refusal is a 409, but a dry run reports it."""
        instance = self.find(ProcessInstance.objects.all(), id)
        return self.migrate([instance] if body["dry_run"] else instance, body)


class MigrateMatching(MigrationView):
    @operation(
        "instances_migrate_matching",
        needs=[MIGRATE],
        query=InstanceSelection,
        body=MigrationSerializer,
        returns=MigrationResultSerializer,
    )
    def post(self, request: Request, query: filters.Given, body: Mapping[str, Any]) -> Response:
        """Move the matching instances to a newer version."""
        if ("version" in body or body.get("steps")) and "process" not in query:
            # Without this filter, one process could be refused after another's instances had already moved.
            raise serializers.ValidationError("`version` and `steps` are of one process: give the filter `process`.")
        return self.migrate(migration_targets(filters.parsed(query, request.user), body.get("version")), body)
