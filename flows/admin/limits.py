"""Limits and the waits for them, in words."""

from __future__ import annotations

from django.utils.translation import gettext as _

from flows.admin.paging import number
from flows.admin.wording import span
from flows.operations.limits import LimitStatus, Place, statuses


def table() -> list[tuple[LimitStatus, str, str]]:
    """Each limit, with what it allows and its longest wait."""
    return [(status, _allows(status), _about(status.wait)) for status in statuses()]


def waits() -> dict[str, str]:
    """By name, the longest wait of each limit that has one."""
    return {status.name: _about(status.wait) for status in statuses() if status.wait}


def explain(place: Place) -> str:
    text = _("Waiting for the limit “%(name)s”, behind %(ahead)s.") % {
        "name": place.limit,
        "ahead": number(place.ahead),
    }
    return f"{text} {_('About %s to go.') % span(place.wait)}" if place.wait else text


def _allows(status: LimitStatus) -> str:
    rate, per, at_once = status.rule
    parts = [_("%(rate)s in %(per)s") % {"rate": number(rate), "per": span(per)}] if rate else []
    return ", ".join(parts + ([_("%s at once") % number(at_once)] if at_once else []))


def _about(seconds: float | None) -> str:
    return _("about %s") % span(seconds) if seconds else ""
