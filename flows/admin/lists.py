"""The lists that an operator works from: what each holds, and what can be done to its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext_lazy as _

from flows.models import Incident, ProcessInstance, Token

if TYPE_CHECKING:
    from django.utils.functional import _StrOrPromise as Text


@dataclass(frozen=True, kw_only=True)
class Listing:
    key: str
    title: Text
    about: Text
    empty: Text
    rows: Callable[[], QuerySet[Any]]
    #: The first is the one offered for a whole group.
    actions: tuple[str, ...]
    tone: str = ""


STALLED = Listing(
    key="stalled",
    title=_("Stalled"),
    about=_("These have no attempts left, and stay where they are until someone acts."),
    empty=_("Nothing is stalled."),
    rows=lambda: Incident.objects.open(),
    actions=("retry", "skip", "route", "cancel"),
    tone="stalled",
)
RETRYING = Listing(
    key="retrying",
    title=_("Retrying"),
    about=_("These have failed at least once, and will be tried again by themselves."),
    empty=_("Nothing is retrying."),
    rows=lambda: Token.objects.filter(spent__gt=0).exclude(state=Token.State.STALLED),
    actions=("retry", "skip", "route", "cancel"),
    tone="retrying",
)
ROUTED = Listing(
    key="routed",
    title=_("Took an error route"),
    about=_("These failed for good, and their process handled it. Once ended, they can run again from that step."),
    empty=_("Nothing took an error route in this period."),
    rows=lambda: Incident.objects.filter(resolution=Incident.Resolution.ROUTED),
    actions=("rerun",),
    tone="retrying",
)
HELD = Listing(
    key="held",
    title=_("Held"),
    about=_("These wait for a breaker to close or a pause to be lifted, and spend no attempts."),
    empty=_("Nothing is held."),
    rows=lambda: Token.objects.filter(Q(state=Token.State.HELD) | Q(state=Token.State.PAUSED)),
    actions=("skip", "route", "cancel"),
    tone="held",
)
OVERDUE = Listing(
    key="overdue",
    title=_("Overdue"),
    about=_("A worker should have run these by now. Either none is running, or someone keeps the record locked."),
    empty=_("Nothing is overdue."),
    rows=lambda: Token.objects.overdue(),
    actions=("cancel",),
    tone="stalled",
)
UNFETCHED = Listing(
    key="unfetched",
    title=_("Not fetched"),
    about=_("These are offered to external workers, and none has come for them."),
    empty=_("No external work is waiting too long."),
    rows=lambda: Token.objects.unfetched(),
    actions=("skip", "route", "cancel"),
    tone="stalled",
)
INSTANCES = Listing(
    key="instances",
    title=_("Instances"),
    about="",
    empty=_("There are no instances."),
    rows=lambda: ProcessInstance.objects.all(),
    actions=("rerun", "cancel"),
)

TROUBLE = {listing.key: listing for listing in (STALLED, RETRYING, ROUTED, HELD, OVERDUE, UNFETCHED)}
ALL = TROUBLE | {INSTANCES.key: INSTANCES}
