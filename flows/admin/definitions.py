"""Published processes: their versions, their diagrams with live counts, and what changed between versions."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import Any

from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from flows.admin import lists
from flows.admin.base import Viewer
from flows.admin.diagram import drawing, labels
from flows.admin.selection import Selection
from flows.models import Pause, ProcessDefinition
from flows.operations.permissions import MIGRATE, PAUSE, PUBLISH, VIEW_DEFINITIONS


def listing(viewer: Viewer) -> HttpResponse:
    viewer.require(VIEW_DEFINITIONS, PUBLISH)
    pauses = list(Pause.objects.all())
    rows = [
        {
            "definition": definition,
            "starts": labels.start(definition.graph),
            "paused": [pause.step for pause in pauses if pause.process == definition.name],
        }
        for definition in ProcessDefinition.objects.current().order_by("name")
    ]
    return viewer.render("definitions", "processdefinition", _("Definitions"), rows=rows)


def detail(viewer: Viewer, object_id: int) -> HttpResponse:
    viewer.require(VIEW_DEFINITIONS, PUBLISH)
    definition = get_object_or_404(ProcessDefinition, pk=object_id)
    name = definition.name
    versions = list(ProcessDefinition.objects.filter(name=name).defer("source").order_by("-version"))
    live = Selection(viewer, lists.INSTANCES, {"process": name, "state": "live"})
    counts = dict(live.rows().values_list("definition").annotate(total=Count("*")))
    rows = [_version(viewer, version, live, counts.get(version.pk, 0)) for version in versions]
    pauses = list(Pause.objects.filter(process=name).order_by("step"))
    controls = []
    if viewer.may(PAUSE) and all(pause.step for pause in pauses):
        controls.append((_("Pause"), "pause"))
    if viewer.may(PUBLISH):
        controls.append((_("Switch off"), "off") if versions[0].enabled else (_("Switch on"), "on"))
    return viewer.render(
        "definition",
        "processdefinition",
        name,
        definition=definition,
        current=versions[0],
        versions=rows,
        pauses=pauses,
        controls=[{"title": title, "url": viewer.errand("control", do=do, process=name)} for title, do in controls],
        diagram=drawing.of_definition(viewer, definition, live),
    )


def _version(viewer: Viewer, version: ProcessDefinition, live: Selection, count: int) -> dict[str, Any]:
    may_migrate = count and not version.is_current and viewer.may(MIGRATE)
    return {
        "definition": version,
        "live": count,
        "live_url": live.url(definition=version.pk),
        "migrate_url": may_migrate and viewer.errand("migrate", **live.query, definition=version.pk, all=1),
    }


def diff(viewer: Viewer, object_id: int) -> HttpResponse:
    viewer.require(VIEW_DEFINITIONS, PUBLISH)
    new = get_object_or_404(ProcessDefinition, pk=object_id)
    versions = ProcessDefinition.objects.filter(name=new.name)
    others = list(versions.exclude(pk=new.pk).order_by("-version").values_list("version", flat=True))
    asked = viewer.request.GET.get("against")
    against = next((version for version in others if str(version) == asked), new.version - 1)
    old = versions.filter(version=against).first()
    return viewer.render(
        "diff",
        "processdefinition",
        _("Changes in %s") % new,
        definition=new,
        against=against,
        others=others,
        hunks=hunks(old.source if old else "", new.source),
    )


def hunks(old: str, new: str) -> list[list[dict[str, Any]]]:
    before, after = old.splitlines(), new.splitlines()

    def lines(tag: str, i: int, i_end: int, j: int, j_end: int) -> Iterator[dict[str, Any]]:
        if tag == "equal":
            yield from ({"old": i + n + 1, "new": j + n + 1, "text": before[i + n]} for n in range(i_end - i))
        else:
            yield from ({"change": "removed", "old": n + 1, "text": before[n]} for n in range(i, i_end))
            yield from ({"change": "added", "new": n + 1, "text": after[n]} for n in range(j, j_end))

    groups = difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(4)
    return [[line for opcode in group for line in lines(*opcode)] for group in groups]
