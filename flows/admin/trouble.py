"""The pages for failures: the list of stalled records, the lists beside it, and one incident."""

from __future__ import annotations

from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from flows.admin import actions, causes, lists, paging, records
from flows.admin.base import Viewer
from flows.admin.paging import Total
from flows.admin.selection import PERIODS, Selection, refusing_bad_selections
from flows.models import Incident, ProcessDefinition
from flows.operations.actions import RERUN, for_incident
from flows.operations.permissions import VIEW_INCIDENTS, VIEW_TRACEBACKS

_GROUPS = 20


@refusing_bad_selections
def listing(viewer: Viewer) -> HttpResponse:
    viewer.require(VIEW_INCIDENTS)
    selection = Selection.asked(viewer, lists.TROUBLE)
    shown, of_incidents = selection.listing, selection.model is Incident
    rows = selection.rows()
    page = paging.page_of(viewer.request, rows.defer("traceback") if of_incidents else rows.defer("report", "data"))
    found = records.instances_of(viewer, page.rows)
    for row in found:
        row.trouble = row.message if of_incidents else causes.trouble_of(row, shown)
    tabs = totals(viewer)
    total = Total.of(rows) if selection.filters else next(tab["total"] for tab in tabs if tab["listing"] is shown)
    groups = causes.of(selection, _GROUPS)
    return viewer.render(
        "trouble",
        "incident",
        _("Stalled records") if shown is lists.STALLED else shown.title,
        tabs=tabs,
        causes=groups,
        has_more_causes=len(groups) == _GROUPS and sum(group.count for group in groups) < total.value,
        of_incidents=of_incidents,
        periods=PERIODS if shown is lists.ROUTED else None,
        rows=found,
        page=page,
        total=total,
        **list_controls(selection),
    )


def totals(viewer: Viewer) -> list[dict[str, Any]]:
    everything = (Selection(viewer, listing) for listing in lists.TROUBLE.values())
    return [{"listing": each.listing, "url": each.url(), "total": Total.of(each.rows())} for each in everything]


def list_controls(selection: Selection) -> dict[str, Any]:
    """Build the template context for a list's filter bar and action bar."""
    offered = selection.listing.actions
    if selection.listing is lists.INSTANCES and selection.where.path_conditions:
        # The list now holds only unfinished instances, and a rerun would select ended ones that it does not show.
        offered = [action for action in offered if action is not RERUN]
    names = {
        "activity": _("only %(value)s"),
        "group": _("one cause"),
        "definition": _("one version"),
        "step": _("step %(value)s"),
        "code": _("code %(value)s"),
        "breaker": _("breaker %(value)s"),
    }
    chips = [
        {"name": name, "value": value, "text": names[name] % {"value": value}, "url": selection.url(**{name: None})}
        for name, value in selection.filters.items()
        if name in names
    ]
    return {
        "selection": selection,
        "chips": chips,
        "processes": ProcessDefinition.objects.current().order_by("name").values_list("name", flat=True),
        "actions": actions.allowed(selection.viewer, offered),
    }


def incident(viewer: Viewer, object_id: int) -> HttpResponse:
    viewer.require(VIEW_INCIDENTS)
    found = get_object_or_404(Incident, pk=object_id)
    if not records.instances_of(viewer, [found]):
        raise Http404
    home = {"": lists.STALLED, Incident.Resolution.ROUTED: lists.ROUTED}.get(found.resolution)
    return viewer.render(
        "incident",
        "incident",
        _("Incident %s") % found.pk,
        incident=found,
        buttons=actions.buttons(viewer, home, found.pk, for_incident(found)) if home else [],
        alike=home and Selection(viewer, home).url(group=found.group),
        traceback=found.traceback if viewer.may(VIEW_TRACEBACKS) else "",
    )
