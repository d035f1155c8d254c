"""A list's rows, grouped by what went wrong."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, cast

from django.db.models import Count, Max, Min
from django.utils.translation import gettext as _

from flows.admin import actions, lists
from flows.admin.selection import Selection
from flows.db import clock
from flows.engine.limits.rules import limit_of
from flows.models import Incident, Token
from flows.models.incidents import IncidentQuerySet
from flows.operations.selection import OF_UNFINISHED_INSTANCE


@dataclass(frozen=True, kw_only=True)
class Cause:
    count: int
    process: str
    step: str
    code: int | None
    #: The latest of the group's messages.
    message: str
    since: datetime
    selection: Selection
    #: The filters that narrow the selection to this group.
    filters: dict[str, Any]
    #: Whether a breaker, a limit or a pause holds the group's newest token, in which case a retry would be refused.
    is_held: bool = False

    @property
    def url(self) -> str:
        return self.selection.url(**self.filters)

    @property
    def button(self) -> dict[str, Any] | None:
        """The button for the list's first action on this whole group. A drastic action gets none."""
        viewer, listing = self.selection.viewer, self.selection.listing
        action = actions.ACTIONS[listing.actions[0].name]
        if action.is_drastic or self.is_held or not viewer.may(action.does.permission):
            return None
        query = self.selection.query | self.filters
        return {"action": action, "url": viewer.errand("act", **query, action=action.key, all=1)}


def of(selection: Selection, limit: int) -> list[Cause]:
    """Group the selection's rows by cause, and return the largest groups first."""
    return _of_incidents(selection, limit) if selection.model is Incident else _of_tokens(selection, limit)


def trouble_of(token: Token, listing: lists.Listing) -> str:
    """The sentence that explains why a token is on this list."""
    if listing is lists.UNFETCHED:
        return _("No worker has fetched from the topic “%s”.") % token.topic
    if listing is lists.OVERDUE:
        return _("Someone keeps its record locked.") if token.blocked_since else _("No worker has taken it.")
    if listing is lists.HELD and token.state == Token.State.LIMITED:
        return _("Waiting for the limit “%s”.") % limit_of(token.allowance)
    if listing is lists.HELD and token.state == Token.State.BEHIND:
        return _("Waiting for an earlier instance.")
    if listing is lists.HELD:
        return _("Paused.") if token.state == Token.State.PAUSED else _("The breaker “%s” is open.") % token.breaker
    return token.message


def _of_incidents(selection: Selection, limit: int) -> list[Cause]:
    return [
        Cause(
            count=group.count,
            process=group.example.process,
            step=group.example.step,
            code=group.example.code,
            message=group.example.message,
            since=group.since,
            selection=selection,
            filters={"group": group.key},
        )
        for group in cast(IncidentQuerySet, selection.rows()).groups(limit)
    ]


def _of_tokens(selection: Selection, limit: int) -> list[Cause]:
    """Group tokens by process and step, and on the Retrying list by code too. Only incidents store a group."""
    keys = {"process": "instance__process", "step": "step"}
    if selection.listing is lists.RETRYING:
        keys["code"] = "code"
    rows = selection.rows().filter(OF_UNFINISHED_INSTANCE)
    totals = rows.values(*keys.values()).annotate(size=Count("*"), first=Min("since"), newest=Max("pk"))
    largest = list(totals.order_by("-size", *keys.values())[:limit])
    examples = Token.objects.defer("report", "data").in_bulk([group["newest"] for group in largest])
    return [
        Cause(
            count=group["size"],
            process=group["instance__process"],
            step=group["step"],
            code=group.get("code"),
            message=trouble_of(examples[group["newest"]], selection.listing),
            since=clock.moment(group["first"]),
            selection=selection,
            filters={name: group[column] for name, column in keys.items()},
            is_held=examples[group["newest"]].state
            in (Token.State.HELD, Token.State.LIMITED, Token.State.PAUSED, Token.State.BEHIND),
        )
        for group in largest
        if group["newest"] in examples
    ]
