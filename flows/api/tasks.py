"""`tasks/`: a person's own tasks, which need no model permission."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django.contrib.auth.models import AnonymousUser
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from flows.api import fields, filters
from flows.api.forms import FormSerializer, form_of
from flows.api.pages import PageQuery
from flows.api.records import RecordField, with_instances
from flows.api.views import FlowView, operation
from flows.models import UserTask
from flows.operations import selection, tasks
from flows.operations.permissions import VIEW_TASKS, has


class TaskSummarySerializer(fields.Output):
    id = serializers.IntegerField()
    instance = serializers.IntegerField(source="instance_id")
    process = serializers.CharField()
    step = serializers.CharField()
    record = RecordField(source="instance", allow_null=True)
    state = fields.one_of("TaskState", UserTask.State.values)
    assignee = serializers.CharField(source="assignee.get_username", allow_null=True)
    group = serializers.CharField(source="group.name", allow_null=True)
    claimed_by = serializers.CharField(source="claimed_by.get_username", allow_null=True)
    completed_by = serializers.CharField(source="completed_by.get_username", allow_null=True)
    action = serializers.CharField(allow_blank=True, help_text="The one that it was completed with.")
    created_at = fields.Moment()
    closed_at = fields.Moment(allow_null=True)


class TaskSerializer(TaskSummarySerializer):
    form = serializers.SerializerMethodField()

    @extend_schema_field(FormSerializer(allow_null=True))
    def get_form(self, task: UserTask) -> Any:
        form = form_of(task, self.context["user"] or AnonymousUser())
        return form and FormSerializer(form).data


class CompletionSerializer(fields.Input):
    action = fields.name(required=False, allow_null=True, help_text="Needed if the form offers several.")
    values = serializers.DictField(required=False, help_text="New values of the form's editable fields.")


class TaskQuery(filters.CommonFilter, PageQuery):
    state = serializers.ChoiceField(selection.TASK_STATES, default="open")
    everyone = serializers.BooleanField(default=False, help_text=f"Others' tasks too. Needs `{VIEW_TASKS}`.")
    instance = fields.number(required=False)
    step = fields.name(required=False)
    created_after = fields.Moment(required=False)
    created_before = fields.Moment(required=False)


class TaskView(FlowView):
    @property
    def person(self) -> Any:
        return self.request.user or AnonymousUser()

    def task(self, id: int) -> UserTask:
        """Load a task by id. Someone else's is a 404, unless the user may view every task."""
        rows = UserTask.objects.all() if has(self.person, VIEW_TASKS) else UserTask.objects.assigned_to(self.person)
        return self.find(_with_people(rows), id)

    def show_changed(self, task: UserTask) -> Response:
        return self.show(TaskSerializer, _with_people(UserTask.objects.all()).get(pk=task.pk))


class Tasks(TaskView):
    @operation("tasks_list", needs=[], query=TaskQuery, returns=TaskSummarySerializer(many=True))
    def get(self, request: Request, query: filters.Given) -> Response:
        """Your inbox, oldest first: the open tasks of you and your groups that nobody else has claimed."""
        state = query["state"]
        if query["everyone"]:
            if not has(self.person, VIEW_TASKS):
                raise PermissionDenied(f"Listing everyone's tasks needs the permission {VIEW_TASKS}.")
            rows = UserTask.objects.all()
        else:
            rows = UserTask.objects.inbox(self.person) if state == "open" else UserTask.objects.assigned_to(self.person)
        matching = selection.tasks(filters.parsed(query, request.user), rows)
        return self.show_page(TaskSummarySerializer, _with_people(matching), "id")


class Task(TaskView):
    @operation("tasks_read", needs=[], returns=TaskSerializer)
    def get(self, request: Request, id: int) -> Response:
        """A task, with its form."""
        return self.show(TaskSerializer, self.task(id))


class Claim(TaskView):
    @operation("tasks_claim", needs=[], returns=TaskSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Take a task, so that it leaves the others' inboxes."""
        return self.show_changed(tasks.claim_task(self.task(id), self.person))


class Release(TaskView):
    @operation("tasks_release", needs=[], returns=TaskSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Give up your claim."""
        return self.show_changed(tasks.release_task(self.task(id), self.person))


class Complete(TaskView):
    @operation("tasks_complete", needs=[], body=CompletionSerializer, returns=TaskSerializer)
    def post(self, request: Request, id: int, body: Mapping[str, Any]) -> Response:
        """Complete a task, claimed or not. A gate's refusal is a 409 in the gate's words, and leaves it open."""
        return self.show_changed(tasks.complete_task(self.task(id), self.person, **body))


def _with_people(rows: QuerySet[UserTask]) -> QuerySet[UserTask]:
    return with_instances(rows).select_related("assignee", "group", "claimed_by", "completed_by")
