"""A list with its filters. A page shows one and an action applies to one, so both mean the same rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from flows.admin import lists, records
from flows.admin.base import Visit
from flows.admin.paging import LARGEST_ID
from flows.models import Incident, ProcessInstance, Token, clock
from flows.models.base import NAME_LENGTH
from flows.models.instances import Activity, InstanceQuerySet
from flows.operations import actions
from flows.operations.records import plainly_keyed

_DAY = 86_400
PERIODS = {"1": gettext_lazy("Last day"), "7": gettext_lazy("Last week"), "all": gettext_lazy("Any time")}
STATES = {"live": gettext_lazy("not ended"), **dict(Activity.choices)}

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
    "days": forms.ChoiceField(required=False, choices=list(PERIODS.items())),
}
_THROUGH_INSTANCE = {"definition": "instance__definition", "step": "step", "code": "code"}
_LOOKUPS: dict[type[Any], dict[str, str]] = {
    Incident: _THROUGH_INSTANCE | {"process": "process", "group": "group"},
    Token: _THROUGH_INSTANCE | {"breaker": "breaker"},
    ProcessInstance: {"process": "process", "definition": "definition"},
}
#: True of every path. Saying so keeps a join to the instances away from the completed ones, which are nearly all.
UNFINISHED = Q(instance__activity__in=[activity for activity in Activity if activity != Activity.COMPLETED])


class BadSelection(Exception):
    """A filter that cannot be read is refused, since ignoring it would widen an action."""


def refusing_bad_selections(view: Callable[[Visit], HttpResponse]) -> Callable[[Visit], HttpResponse]:
    @wraps(view)
    def guarded(visit: Visit) -> HttpResponse:
        try:
            return view(visit)
        except BadSelection as error:
            visit.say(str(error), messages.ERROR)
            is_list = str(getattr(visit.request.resolver_match, "url_name", "")).endswith("_changelist")
            return HttpResponseRedirect(visit.request.path) if is_list else visit.go_back()

    return guarded


class Selection:
    def __init__(self, visit: Visit, listing: lists.Listing, filters: Mapping[str, Any] | None = None) -> None:
        self.visit, self.listing = visit, listing
        self.filters = dict(filters or {})
        self.model = listing.rows().model
        #: The rows that were ticked. None stands for all that match.
        self.ids: list[int] | None = None
        #: The action that it is for, if any. Instances that it cannot apply to are not counted.
        self.purpose = ""

    @classmethod
    def asked(cls, visit: Visit, among: Mapping[str, lists.Listing]) -> Selection:
        """What the address asks for; by default the first of these lists."""
        query = visit.request.GET
        listing = among.get(query.get("list") or next(iter(among)))
        if listing is None:
            raise BadSelection(_("There is no such list."))
        selection = cls(visit, listing)
        for name, field in _FILTERS.items():
            if (value := _cleaned(name, field, query.get(name))) not in (None, ""):
                selection.filters[name] = value
        selection.rows()
        return selection

    @classmethod
    def chosen(cls, visit: Visit) -> Selection:
        """What an action is asked of: the ticked rows, or, only if it says so, all that match."""
        selection, query = cls.asked(visit, lists.ALL), visit.request.GET
        selection.purpose = query.get("action", "")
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
            return self.visit.url("processinstance_changelist", **self.filters | changes)
        return self.visit.url("incident_changelist", **self.query | changes)

    def rows(self) -> QuerySet[Any]:
        rows, filters = self.listing.rows(), self.filters
        if self.listing is lists.ROUTED:
            # The day bounds the list. Ticked rows need no bound.
            filters = {"days": "1" if self.ids is None else "all"} | filters
        for name, value in filters.items():
            rows = self._narrowed(rows, name, value)
        if isinstance(rows, InstanceQuerySet) and self.purpose == "cancel":
            rows = rows.unfinished()
        elif isinstance(rows, InstanceQuerySet) and self.purpose == "rerun":
            rows = actions.routed(rows)
        return rows if self.ids is None else rows.filter(pk__in=self.ids)

    def as_counted(self, highest: int, moment: float) -> QuerySet[Any]:
        """The rows that a confirmation counted then, less those that have changed since."""
        rows = self.rows().filter(pk__lte=highest)
        # Time alone brings a row onto these two lists.
        if self.listing is lists.OVERDUE:
            rows &= Token.objects.overdue(moment)
        elif self.listing is lists.UNFETCHED:
            rows &= Token.objects.unfetched(moment)
        if self.model is Token:
            return rows.filter(since__lte=moment)
        if self.model is Incident:
            return rows.exclude(resolved_at__gt=clock.moment(moment))
        if self.purpose == "rerun":
            return rows.filter(ended_at__lte=clock.moment(moment))
        if self.filters.get("state", "live") != "live" or "step" in self.filters:
            return rows.filter(~Exists(Token.objects.paths().filter(instance=OuterRef("pk"), since__gt=moment)))
        return rows

    def _narrowed(self, rows: QuerySet[Any], name: str, value: Any) -> QuerySet[Any]:
        if isinstance(rows, InstanceQuerySet) and name == "state":
            return rows.with_activity(value)
        if isinstance(rows, InstanceQuerySet) and name == "step":
            return rows.with_token(step=value)
        return rows.filter(self._condition(name, value))

    def _condition(self, name: str, value: Any) -> Q:
        of_instances = self.model is ProcessInstance
        if name == "process" and self.model is Token:
            return Q(instance__process=value) & UNFINISHED
        if lookup := _LOOKUPS[self.model].get(name):
            return Q(**{lookup: value})
        if name == "q":
            found = self._search(value)
            return found if of_instances else Q(instance__in=ProcessInstance.objects.filter(found))
        if name == "days" and self.listing is lists.ROUTED:
            return Q() if value == "all" else Q(resolved_at__gte=clock.moment(clock.now() - int(value) * _DAY))
        raise BadSelection(_("This list cannot be filtered by %(name)s.") % {"name": name})

    def _search(self, text: str) -> Q:
        # A business key is one of the record's fields, as is a key that is not a mere number: they find
        # only what the user may view.
        viewable = Q(record_model__in=["", *records.viewable_models(self.visit)])
        by_key = Q(record_key=text) & (viewable | Q(record_model__in=plainly_keyed()))
        found = by_key | (Q(business_key=text) & ~Q(business_key=F("record_key")) & viewable)
        number = text.removeprefix("#")
        return Q(pk=int(number)) if text.startswith("#") and number.isdecimal() else found


def _cleaned(name: str, field: forms.Field, value: str | None) -> Any:
    try:
        return field.clean(value)
    except forms.ValidationError as error:
        problem = " ".join(error.messages)[:200]
        raise BadSelection(_("The filter “%(name)s” is wrong: %(why)s") % {"name": name, "why": problem}) from error
