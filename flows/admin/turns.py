"""Waits for a thread and for a turn, in words."""

from __future__ import annotations

from django.utils.translation import gettext as _

from flows.admin.paging import number
from flows.admin.wording import span
from flows.operations.turns import Backlog, Place


def of_place(place: Place) -> str:
    facts = {"first": place.first, "activity": place.first.get_activity_display(), "ahead": number(place.ahead)}
    return _("Waiting for %(first)s, which is %(activity)s. Ahead of it: %(ahead)s.") % facts + _to_go(place.wait)


def of_queue(backlog: Backlog) -> str:
    return _("Steps of this process that wait for a thread: %s.") % number(backlog.queued) + _to_go(backlog.wait)


def of_backlog(backlog: Backlog) -> str:
    parts = [of_queue(backlog)] if backlog.queued else []
    if backlog.behind:
        parts.append(_("Waiting for an earlier instance: %s.") % number(backlog.behind))
    if backlog.stalled_lines:
        parts.append(_("Stalled at the front of a line: %s.") % number(backlog.stalled_lines))
    return " ".join(parts)


def _to_go(seconds: float | None) -> str:
    return " " + _("About %s to go.") % span(seconds) if seconds else ""
