"""The lists that an operator works from: what each holds, and what can be done to its rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext_lazy as _

from flows.exceptions import InvalidInput
from flows.models import Incident, Token
from flows.models.tokens import FAILING
from flows.operations import actions, selection
from flows.operations.selection import Filter

if TYPE_CHECKING:
    from django.utils.functional import _StrOrPromise as Text


@dataclass(frozen=True, kw_only=True)
class Listing:
    key: str
    title: Text
    about: Text
    empty: Text
    rows: Callable[[Filter], QuerySet[Any]]
    #: The first action is the one offered for a whole group of rows.
    actions: Sequence[actions.Action]
    tone: str = ""


def _incidents(state: str, where: Filter) -> QuerySet[Incident]:
    if where.state is not None:
        raise InvalidInput("This list cannot be filtered by state.")
    return selection.incidents(replace(where, state=state))


STALLED = Listing(
    key="stalled",
    title=_("Stalled"),
    about=_("These have no attempts left, and stay where they are until someone acts."),
    empty=_("Nothing is stalled."),
    rows=partial(_incidents, "open"),
    actions=actions.for_state(Token.State.STALLED),
    tone="stalled",
)
RETRYING = Listing(
    key="retrying",
    title=_("Retrying"),
    about=_("These have failed at least once, and will be tried again by themselves."),
    empty=_("Nothing is retrying."),
    rows=lambda where: selection.tokens(where, Token.objects.filter(FAILING)),
    actions=actions.for_state(Token.State.RETRYING),
    tone="retrying",
)
ROUTED = Listing(
    key="routed",
    title=_("Took an error route"),
    about=_("These failed for good, and their process handled it. Once ended, they can run again from that step."),
    empty=_("Nothing took an error route in this period."),
    rows=partial(_incidents, Incident.Resolution.ROUTED),
    actions=[actions.RERUN],
    tone="retrying",
)
HELD = Listing(
    key="held",
    title=_("Held"),
    about=_("These wait for a breaker, a pause, a limit or an earlier instance, and spend no attempts."),
    empty=_("Nothing is held."),
    rows=lambda where: selection.tokens(
        where,
        Token.objects.filter(
            Q(state=Token.State.HELD)
            | Q(state=Token.State.PAUSED)
            | Q(state=Token.State.BEHIND)
            | Q(state=Token.State.LIMITED)
        ),
    ),
    actions=actions.for_state(Token.State.HELD),
    tone="held",
)
OVERDUE = Listing(
    key="overdue",
    title=_("Overdue"),
    about=_("A worker should have run these by now. Either none is running, or someone keeps the record locked."),
    empty=_("Nothing is overdue."),
    rows=lambda where: selection.tokens(where, Token.objects.overdue()),
    actions=actions.for_state(Token.State.READY),
    tone="stalled",
)
UNFETCHED = Listing(
    key="unfetched",
    title=_("Not fetched"),
    about=_("These are offered to external workers, and none has come for them."),
    empty=_("No external work is waiting too long."),
    rows=lambda where: selection.tokens(where, Token.objects.unfetched()),
    actions=actions.for_state(Token.State.OFFERED),
    tone="stalled",
)
INSTANCES = Listing(
    key="instances",
    title=_("Instances"),
    about="",
    empty=_("There are no instances."),
    rows=selection.instances,
    actions=[actions.RERUN, actions.CANCEL],
)

TROUBLE = {listing.key: listing for listing in (STALLED, RETRYING, ROUTED, HELD, OVERDUE, UNFETCHED)}
ALL = TROUBLE | {INSTANCES.key: INSTANCES}
