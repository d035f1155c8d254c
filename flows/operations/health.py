"""Reports whether work is being done. It looks at the work itself, so a stuck cluster cannot pass for healthy."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Min

from errorcodes import assign_codes
from flows import conf
from flows.db import claim_queries, clock
from flows.models import Heartbeat, Incident, Token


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
    #: False when work is overdue, whether there is a backlog or no worker is running.
    ok: bool
    #: Work is overdue and no worker has been seen for as long, which a restart of the workers may mend.
    wedged: bool


@assign_codes()
def health() -> Health:
    now = clock.now()
    due = claim_queries.earliest_due()
    blocked = Token.objects.filter(blocked_since__isnull=False).aggregate(since=Min("blocked_since"))["since"]
    seen = Heartbeat.objects.values_list("at", flat=True).first()
    overdue, patience = max(now - (due or now), 0), conf.seconds(conf.setting("OVERDUE_AFTER"))
    return Health(
        open_incidents=Incident.objects.open().count(),
        oldest_overdue=overdue,
        oldest_blocked=max(now - (blocked or now), 0),
        unfetched=Token.objects.unfetched().count(),
        worker_seen_at=None if seen is None else clock.moment(seen),
        ok=overdue <= patience,
        wedged=overdue > patience and now - (seen or 0) > patience,
    )
