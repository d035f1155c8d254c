"""The list of instances, and one instance's page: its diagram, its timeline and its vars."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from flows.admin import actions, lists, paging, positions, records, trouble
from flows.admin.base import Viewer
from flows.admin.diagram import drawing
from flows.admin.paging import Total
from flows.admin.selection import STATES, Selection, refusing_bad_selections
from flows.models import ProcessDefinition, ProcessInstance, Token
from flows.models.history import Kind
from flows.operations.actions import CANCEL
from flows.operations.permissions import MIGRATE, VIEW_INSTANCES

_TIMELINE_LENGTH = 200
_MOST_COUNTED = 10_000
_TONES = {
    Kind.SUCCEEDED: "completed",
    Kind.COMPLETED: "completed",
    Kind.FAILED: "retrying",
    Kind.TIMED_OUT: "retrying",
    Kind.EXPIRED: "retrying",
    Kind.STALLED: "stalled",
    Kind.PASSED: "",
    Kind.NOTED: "",
}


@refusing_bad_selections
def listing(viewer: Viewer) -> HttpResponse:
    viewer.require(VIEW_INSTANCES)
    selection = Selection.asked(viewer, {lists.INSTANCES.key: lists.INSTANCES})
    page = paging.page_of(viewer.request, selection.rows().defer("vars", "memory"))
    named = records.links(viewer, page.rows)
    definitions = ProcessDefinition.objects.filter(pk__in={row.definition_id for row in page.rows})
    versions = dict(definitions.values_list("pk", "version"))
    steps = defaultdict(list)
    paths = Token.objects.filter(instance__in=page.rows).order_by("pk")
    for pk, step in paths.values_list("instance_id", "step"):
        steps[pk].append(step)
    for row in page.rows:
        row.record_link, row.version, row.steps = named[row.pk], versions[row.definition_id], steps[row.pk]
    return viewer.render(
        "instances",
        "processinstance",
        _("Instances"),
        page=page,
        rows=page.rows,
        total=Total.of(selection.rows(), _MOST_COUNTED),
        states=STATES,
        **trouble.list_controls(selection),
    )


def detail(viewer: Viewer, object_id: int) -> HttpResponse:
    viewer.require(VIEW_INSTANCES)
    instance = get_object_or_404(ProcessInstance.objects.select_related("definition"), pk=object_id)
    record = records.links(viewer, [instance])[instance.pk]
    here = positions.of(viewer, [instance])[instance.pk]
    page = paging.page_of(viewer.request, instance.history.all(), size=_TIMELINE_LENGTH)
    for entry in page.rows:
        entry.tone = _TONES.get(entry.kind, "running")
    incidents = list(instance.incidents.defer("traceback").order_by("-pk")[: paging.PAGE_SIZE])
    return viewer.render(
        "instance",
        "processinstance",
        str(instance),
        instance=instance,
        record=record,
        business_key=instance.business_key if record.is_visible or not instance.record_model else "",
        positions=here,
        ending=positions.error_endings(viewer, [instance]).get(instance.pk),
        buttons=_buttons(viewer, instance, has_paths=bool(here)),
        diagram=drawing.of_instance(instance, [position.token for position in here]),
        page=page,
        timeline=page.rows[::-1],
        incidents=incidents,
        vars=_vars(instance),
    )


def _buttons(viewer: Viewer, instance: ProcessInstance, *, has_paths: bool) -> list[dict[str, Any]]:
    buttons = actions.buttons(viewer, lists.INSTANCES, instance.pk, [CANCEL]) if has_paths else []
    if instance.is_live and not instance.definition.is_current and viewer.may(MIGRATE):
        url = viewer.errand("migrate", list=lists.INSTANCES.key, definition=instance.definition_id, id=instance.pk)
        buttons.insert(0, {"action": {"title": _("Migrate")}, "url": url, "is_minor": True})
    return buttons


def _vars(instance: ProcessInstance) -> list[dict[str, Any]]:
    declared = instance.graph.vars
    return [
        {"name": name, "is_secret": True}
        if declared.get(name, True)
        else {"name": name, "value": json.dumps(value, indent=2, ensure_ascii=False)}
        for name, value in instance.visible_vars.items()
    ]
