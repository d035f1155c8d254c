"""Reads a list, its filters and its ticked rows from a request. `operations.selection` finds the rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from flows.admin import lists, records
from flows.admin.base import Viewer
from flows.admin.paging import LARGEST_ID
from flows.db import clock
from flows.exceptions import InvalidInput
from flows.models import Incident, ProcessInstance, Token
from flows.models.fields import NAME_LENGTH
from flows.models.instances import Activity
from flows.operations import actions
from flows.operations.selection import Filter

_DAY = 86_400
PERIODS = {"1": gettext_lazy("Last day"), "7": gettext_lazy("Last week"), "all": gettext_lazy("Any time")}
STATES = {
    "live": gettext_lazy("not ended"),
    **dict(Activity.choices),
    Activity.RUNNING.value: gettext_lazy("running, retrying or waiting"),
}

_ID = forms.IntegerField(required=False, min_value=1, max_value=LARGEST_ID)
_NAME = forms.CharField(required=False, max_length=NAME_LENGTH)
_FILTERS: dict[str, forms.Field] = {
    "q": forms.CharField(required=False, max_length=1000),
    "process": _NAME,
    "step": _NAME,
    "breaker": _NAME,
    "group": _NAME,
    "code": forms.IntegerField(required=False, min_value=-LARGEST_ID, max_value=LARGEST_ID),
    "definition": _ID,
    "state": forms.ChoiceField(required=False, choices=list(STATES.items())),
    "activity": forms.ChoiceField(required=False, choices=Activity.choices),
    "days": forms.ChoiceField(required=False, choices=list(PERIODS.items())),
}


class BadSelection(Exception):
    """The request has a filter that cannot be applied. Ignoring it would make an action reach more rows."""


def refusing_bad_selections(view: Callable[[Viewer], HttpResponse]) -> Callable[[Viewer], HttpResponse]:
    @wraps(view)
    def guarded(viewer: Viewer) -> HttpResponse:
        try:
            return view(viewer)
        except BadSelection as error:
            viewer.say(str(error), messages.ERROR)
            is_list = str(getattr(viewer.request.resolver_match, "url_name", "")).endswith("_changelist")
            return HttpResponseRedirect(viewer.request.path) if is_list else viewer.go_back()

    return guarded


class Selection:
    def __init__(self, viewer: Viewer, listing: lists.Listing, filters: Mapping[str, Any] | None = None) -> None:
        self.viewer, self.listing = viewer, listing
        self.filters = dict(filters or {})
        self.model = listing.rows(Filter()).model
        #: The rows that were ticked. None stands for all that match.
        self.ids: list[int] | None = None
        self.action: actions.Action | None = None
        #: Selects the rows in place of the list, once it is known what will be done to them.
        self.targets: Callable[[Filter], QuerySet[Any]] | None = None

    @classmethod
    def asked(cls, viewer: Viewer, among: Mapping[str, lists.Listing]) -> Selection:
        """Read the list and its filters from the query string. The default list is the first of `among`."""
        query = viewer.request.GET
        listing = among.get(query.get("list") or next(iter(among)))
        if listing is None:
            raise BadSelection(_("There is no such list."))
        selection = cls(viewer, listing)
        for name, field in _FILTERS.items():
            if (value := _cleaned(name, field, query.get(name))) not in (None, ""):
                selection.filters[name] = value
        selection.rows()
        return selection

    @classmethod
    def chosen(cls, viewer: Viewer) -> Selection:
        """Read the rows to act on from the query string: the ticked ones, or with `all` every one that matches."""
        selection, query = cls.asked(viewer, lists.ALL), viewer.request.GET
        if not query.get("all"):
            selection.ids = [_cleaned("id", _ID, pk) for pk in query.getlist("id") if pk]
            if not selection.ids:
                raise BadSelection(_("Select at least one row first."))
        return selection

    @property
    def query(self) -> dict[str, Any]:
        return {"list": self.listing.key, **self.filters}

    def url(self, **changes: Any) -> str:
        if self.model is ProcessInstance:
            return self.viewer.url("processinstance_changelist", **self.filters | changes)
        return self.viewer.url("incident_changelist", **self.query | changes)

    @property
    def where(self) -> Filter:
        """The page's filters as the operations take them. The ticked rows are not among them."""
        given = dict(self.filters)
        if "q" in given:
            given |= {"search": given.pop("q"), "viewable": records.viewable_models(self.viewer)}
        if self.listing is lists.ROUTED:
            # The list shows the last day by default. A ticked row may be of any age.
            days = given.pop("days", "1" if self.ids is None else "all")
            given["resolved_after"] = None if days == "all" else clock.moment(clock.now() - int(days) * _DAY)
        elif "days" in given:
            raise BadSelection(_("This list cannot be filtered by %(name)s.") % {"name": "days"})
        return Filter(**given)

    def rows(self) -> QuerySet[Any]:
        try:
            rows = self.targets(self.where) if self.targets else self.listing.rows(self.where)
        except InvalidInput as error:
            raise BadSelection(error.message) from error
        return rows if self.ids is None else rows.filter(pk__in=self.ids)

    def for_action(self, action: actions.Action) -> None:
        """Leave out the rows that the action does not apply to, so that the confirmation does not count them."""
        self.action = action
        if self.model is ProcessInstance:
            self.targets = partial(actions.instance_targets, action)
        elif self.listing is lists.RETRYING and self.ids is None and action.scope is actions.Scope.FAILING_PATH:
            # This list also shows steps that a breaker has held since they failed.
            self.targets = lambda where: self.listing.rows(where).filter(actions.has_failed(action))

    def as_counted(self, highest: int, moment: float) -> QuerySet[Any]:
        """The rows that a confirmation counted then, less those that have changed since."""
        rows = self.rows().filter(pk__lte=highest)
        # Rows join these two lists as time passes, so judge them as of the moment of the count.
        if self.listing is lists.OVERDUE:
            rows &= Token.objects.overdue(moment)
        elif self.listing is lists.UNFETCHED:
            rows &= Token.objects.unfetched(moment)
        if self.model is Token:
            return rows.filter(since__lte=moment)
        if self.model is Incident:
            return rows.exclude(resolved_at__gt=clock.moment(moment))
        if self.action is actions.RERUN:
            return rows.filter(ended_at__lte=clock.moment(moment))
        if self.filters.get("state", "live") != "live" or "activity" in self.filters or self.where.path_conditions:
            # These filters describe where an instance is, so one that has moved since the count is left out.
            return rows.filter(~Exists(Token.objects.filter(instance=OuterRef("pk"), since__gt=moment)))
        return rows


def _cleaned(name: str, field: forms.Field, value: str | None) -> Any:
    try:
        return field.clean(value)
    except forms.ValidationError as error:
        problem = " ".join(error.messages)[:200]
        raise BadSelection(_("The filter “%(name)s” is wrong: %(why)s") % {"name": name, "why": problem}) from error
