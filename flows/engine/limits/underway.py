"""Tells allowances what only the worker knows of its calls: when they began, and when a cancelled one ended."""

from __future__ import annotations

import statistics
from collections import defaultdict, deque
from collections.abc import Collection, Iterable

from flows.db import bulk, clock, limit_queries
from flows.db.primary import atomic
from flows.engine.calls.capacity import MAIL, callee_of
from flows.engine.calls.claims import Claim
from flows.engine.limits import rules
from flows.engine.limits.slots import LONGEST_DELIVERY
from flows.models import Recount, Usage

#: A slow call is taken to reach its partner within this part of the period, which is then the part that goes unused.
_DELIVERY_SHARE = 0.025
_LONGEST_ALLOWED = 5.0
_SURELY_BEGUN = 0.05
_RECENT = 15


class Underway:
    """One for each dispatcher. A call that is still running would otherwise count until a period after its end."""

    def __init__(self) -> None:
        self._noted: set[Claim] = set()
        #: By delegate, how long its latest calls that were seen under way took, in seconds.
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))

    def note(self, claims: Collection[Claim]) -> None:
        """Given the worker's claims, store when the partner has seen those that have begun since the last time."""
        # A mail reaches its server at the end of its attempt.
        begun = {claim for claim in claims if claim.began and callee_of(claim.call) != MAIL}
        if not (begun or self._noted):
            return
        now = clock.now()
        for claim in self._noted - begun:
            self._recent[callee_of(claim.call)].append(now - claim.began)
        fresh = {claim: self._counts_until(claim, now) for claim in begun - self._noted}
        rated = {claim: until for claim, until in fresh.items() if until and rules.per(claim.token.allowance)}
        self._noted = {claim for claim in begun if fresh.get(claim, True)}
        if rated:
            with atomic():
                limit_queries.end_usage({claim.token.claim: until for claim, until in rated.items()}, wait=False)
                _recount({claim.token.allowance for claim in rated}, now)

    def _counts_until(self, claim: Claim, now: float) -> float | None:
        """None while the call waits for a connection, or may be about to: its partner has perhaps seen nothing yet."""
        per, recent = rules.per(claim.token.allowance), self._recent[callee_of(claim.call)]
        delivery = min(per * _DELIVERY_SHARE, _LONGEST_ALLOWED)
        running_for = claim.running_for() if claim.running_for else 0
        is_quick = not recent or statistics.median(recent) < 2 * delivery
        if running_for <= (_SURELY_BEGUN if is_quick else 0):
            return None
        if is_quick:
            # A quick call that still runs may be late, and a first one has to connect. Its report will be exact.
            delivery = max(delivery, LONGEST_DELIVERY)
        return now - running_for + delivery + per


def end_orphan(claim: Claim) -> None:
    """Give back what a call has held since its token was removed."""
    if allowance := claim.token.allowance:
        now = clock.now()
        with atomic():
            Usage.objects.filter(claim=claim.token.claim, kind=Usage.Kind.ORPHAN).delete()
            limit_queries.end_usage({claim.token.claim: now + rules.per(allowance)})
            _recount([allowance], now)


def _recount(allowances: Iterable[str], now: float) -> None:
    bulk.insert(Recount, [{"allowance": allowance, "due": now} for allowance in allowances])
