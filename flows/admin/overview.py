"""The first page: whether work is being done, what needs someone, and how each process stands."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from django.http import HttpResponse
from django.utils.translation import gettext as _

import errorcodes
from flows import conf
from flows.admin import causes, lists, trouble, turns
from flows.admin.base import VIEW_ANY, Viewer
from flows.admin.selection import Selection
from flows.admin.wording import span
from flows.db import clock
from flows.models import Breaker, Pause, ProcessDefinition
from flows.models.instances import Activity
from flows.operations import health, messages, overview
from flows.operations.permissions import VIEW_INCIDENTS, VIEW_INSTANCES, VIEW_MESSAGES
from flows.operations.turns import backlogs

_HOURS = 24
_CHART_HEIGHT = 30
_BAR_PITCH = 6
# The shortest silence that earns a "no worker" banner. An idle worker is seen only once a minute, at the sweep.
_QUIETEST = timedelta(minutes=3).total_seconds()
_COLUMNS = (Activity.RUNNING, Activity.RETRYING, Activity.WAITING, Activity.STALLED, Activity.COMPLETED)


def page(viewer: Viewer) -> HttpResponse:
    viewer.require(*VIEW_ANY)
    return viewer.render("overview", "overview", _("Overview"), **figures(viewer))


def figures(viewer: Viewer) -> dict[str, Any]:
    counts, failures, pauses = overview.activity_counts(), overview.failures_by_hour(_HOURS), list(Pause.objects.all())
    state, waiting = health.health(), backlogs()
    processes = [
        {
            "definition": definition,
            "paused": [pause.step for pause in pauses if pause.process == definition.name],
            "counts": [_cell(viewer, definition.name, column, counts[definition.name][column]) for column in _COLUMNS],
            "backlog": turns.of_backlog(waiting[definition.name]),
            "failures": sum(failures[definition.name]),
            "bars": _bars(failures[definition.name]),
        }
        for definition in ProcessDefinition.objects.current().defer("source").order_by("name")
    ]
    sees_incidents = viewer.may(VIEW_INCIDENTS)
    return {
        "banners": _banners(viewer, state, pauses),
        "worker_seen_at": state.worker_seen_at,
        "tabs": trouble.totals(viewer) if sees_incidents else [],
        "causes": causes.of(Selection(viewer, lists.STALLED), 3) if sees_incidents else [],
        "columns": [column.label for column in _COLUMNS],
        "processes": processes,
    }


def codes(viewer: Viewer) -> HttpResponse:
    return viewer.render("codes", "codes", _("Error codes"), entries=errorcodes.glossary())


def _cell(viewer: Viewer, process: str, activity: Activity, count: int) -> dict[str, Any]:
    url = ""
    if activity in lists.TROUBLE and viewer.may(VIEW_INCIDENTS):
        url = viewer.url("incident_changelist", list=activity.value, process=process)
    elif viewer.may(VIEW_INSTANCES):
        # The state `running` would also list the retrying and waiting instances, which have columns of their own.
        name = "activity" if activity == Activity.RUNNING else "state"
        url = viewer.url("processinstance_changelist", process=process, **{name: activity.value})
    return {"activity": activity, "count": count, "url": url}


def _bars(series: list[int]) -> list[dict[str, Any]]:
    most, now = max(series) or 1, clock.now() // 3600
    heights = [max(round(count / most * _CHART_HEIGHT), 3) if count else 1 for count in series]
    return [
        {
            "x": index * _BAR_PITCH,
            "y": _CHART_HEIGHT - height,
            "height": height,
            "count": count,
            "hour": clock.moment((now - len(series) + 1 + index) * 3600),
        }
        for index, (count, height) in enumerate(zip(series, heights, strict=True))
    ]


def _banners(viewer: Viewer, state: health.Health, pauses: list[Pause]) -> list[dict[str, Any]]:
    banners = []

    def add(tone: str, title: str, text: str, url: str = "") -> None:
        banners.append({"tone": tone, "title": title, "text": text, "url": url})

    def trouble_url(listing: lists.Listing) -> str:
        return Selection(viewer, listing).url() if viewer.may(VIEW_INCIDENTS) else ""

    patience = conf.seconds(conf.setting("OVERDUE_AFTER"))
    command = "flows work" if conf.setting("CLUSTER") is None else "qcluster"
    start = _("Nothing runs without one: start “manage.py %s”.") % command
    if state.worker_seen_at is None:
        add("stalled", _("No worker has been seen."), start)
    elif (quiet := clock.now() - clock.instant(state.worker_seen_at)) > max(patience, _QUIETEST):
        add("stalled", _("No worker has been seen for %s.") % span(quiet), start)
    if state.q2_wedged:
        add("stalled", _("django-q2 is wedged."), _("Flows go on, but its other tasks do not. Restart the cluster."))
    if state.is_overdue:
        text = _("The oldest step has waited %s for a worker.") % span(state.oldest_overdue)
        add("stalled", _("Work is overdue."), text, trouble_url(lists.OVERDUE))
    if state.oldest_blocked > patience:
        text = _("A step has waited %s for another transaction to end.") % span(state.oldest_blocked)
        add("stalled", _("A record is kept locked."), text, trouble_url(lists.OVERDUE))
    if state.unfetched:
        text = _("Check that a worker polls each topic.")
        add("stalled", _("External work is not being fetched."), text, trouble_url(lists.UNFETCHED))
    if viewer.may(VIEW_MESSAGES):
        # A message that is only a little early is nobody's concern.
        names = [each.name for each in messages.untaken_by_name() if clock.now() - each.oldest > patience]
        if names:
            add("held", _("Messages that nothing has taken:"), ", ".join(names[:10]), viewer.url("message_changelist"))
    controls = viewer.url("breaker_changelist")
    for name in Breaker.objects.filter(opened__isnull=False).order_by("name").values_list("name", flat=True):
        add("held", _("The breaker “%s” is open.") % name, _("Its steps wait, and spend no attempts."), controls)
    if pauses:
        add("held", _("Paused:"), ", ".join(map(str, pauses)), controls)
    return banners
