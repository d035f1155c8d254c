"""Reports whether work is being done. It looks at the work itself, so a stuck cluster cannot pass for healthy."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Min

from errorcodes import assign_codes
from flows import conf
from flows.db import claim_queries, clock
from flows.models import Heartbeat, Incident, Token
from flows.models.workers import Beat

#: A worker in a wedged cluster says so every five seconds.
_WEDGE_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class Health:
    open_incidents: int
    #: How long the oldest due work has waited for a worker, in seconds.
    oldest_overdue: float
    #: How long the oldest step has waited for a record that someone else keeps locked.
    oldest_blocked: float
    #: External tasks that no worker has fetched in time.
    unfetched: int
    worker_seen_at: datetime | None
    #: Work is overdue, whether there is a backlog or no worker is running.
    is_overdue: bool
    #: Work is overdue, and no worker has been seen for as long.
    lacks_workers: bool
    #: A django-q2 cluster runs no tasks. Flows go on in it, and the site's own tasks do not.
    q2_wedged: bool

    @property
    def ok(self) -> bool:
        return not (self.is_overdue or self.q2_wedged)

    @property
    def needs_restart(self) -> bool:
        return self.lacks_workers or self.q2_wedged


@assign_codes()
def health() -> Health:
    now = clock.now()
    due = claim_queries.oldest_due()
    blocked = Token.objects.filter(blocked_since__isnull=False).aggregate(since=Min("blocked_since"))["since"]
    beats = dict(Heartbeat.objects.values_list("pk", "at"))
    seen = beats.get(Beat.WORKER)
    overdue, patience = max(now - due, 0), conf.seconds(conf.setting("OVERDUE_AFTER"))
    return Health(
        open_incidents=Incident.objects.open().count(),
        oldest_overdue=overdue,
        oldest_blocked=max(now - (blocked or now), 0),
        unfetched=Token.objects.unfetched().count(),
        worker_seen_at=None if seen is None else clock.moment(seen),
        is_overdue=overdue > patience,
        q2_wedged=now - beats.get(Beat.WEDGE, 0) < _WEDGE_SECONDS,
        lacks_workers=overdue > patience and now - (seen or 0) > patience,
    )
