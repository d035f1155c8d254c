"""Gives the room in allowances to the tokens that wait for it. Nothing else hands out slots, and one lock covers it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from typing import NamedTuple

from django.db import Error as DatabaseError

import errorcodes
from flows import conf, state
from flows.db import bulk, clock, limit_queries, transactions
from flows.db.limit_queries import Used
from flows.db.primary import atomic, execute, is_lock_timeout
from flows.engine.calls.claims import Claim
from flows.engine.limits import rules, slots
from flows.engine.limits.rules import Rule
from flows.models import Heartbeat, Recount, Token, Usage
from flows.models.workers import Beat
from flows.state import TokenState

_MOST_RECOUNTS = 64
#: How many of an allowance's tokens may have a slot and no claim. It is small so that keys take turns for threads.
_MOST_UNCLAIMED = 32
#: An external task keeps its slot for this long, so that a topic that nobody fetches cannot fill an allowance.
_OFFER_SECONDS = 5.0
_LOCKED_DELAY = 0.05
_TIME_LIMIT, _LOCK_WAIT = 5.0, 0.25


class Room(NamedTuple):
    #: How many more calls fit now.
    calls: int
    #: When more will fit with no token's help. Infinity if only a claim or the end of a call can make room.
    grows_at: float


def room_in(rule: Rule, holders: Mapping[str, int], used: Mapping[str, Used], now: float) -> Room:
    calls, orphans, holds = used[Usage.Kind.CALL], used[Usage.Kind.ORPHAN], used[Usage.Kind.HOLD]
    if holds.total:
        return Room(0, holds.last)
    unclaimed = sum(count for name, count in holders.items() if name not in state.IN_ATTEMPT)
    bounds = [Room(_MOST_UNCLAIMED - unclaimed, math.inf)]
    if rule.rate:
        bounds.append(Room(rule.rate - calls.total - unclaimed, calls.first or math.inf))
    if rule.at_once:
        bounds.append(Room(rule.at_once - sum(holders.values()) - orphans.total, orphans.first or math.inf))
    least = min(bounds)
    lapse = now + _OFFER_SECONDS if TokenState.OFFERED in holders else math.inf
    return Room(max(least.calls, 0), min(least.grows_at, lapse))


def grant() -> int:
    """Recount the allowances that are due, and make ready the tokens that now fit. Returns how many it recounted."""
    try:
        with _exclusively():
            now = clock.now()
            # Deleted before anything is counted, so that a change which the count misses keeps its recount.
            if allowances := limit_queries.take_recounts(now, _MOST_RECOUNTS):
                _grant(allowances, now)
    except DatabaseError as error:
        if not _is_contention(error):
            raise
        return 0
    return len(allowances)


def count_another(claim: Claim) -> bool:
    """Count one more message under a fan-out's claim. False if there is no room for it, or another step is waiting."""
    allowance, nonce = claim.token.allowance, claim.token.claim
    rule = rules.of(allowance)
    if not rule or not rule.rate:
        return True
    try:
        with _exclusively():
            now = clock.now()
            holders, used = limit_queries.holders([allowance]), limit_queries.usage([allowance], now)
            room = room_in(rule._replace(at_once=None), holders[allowance], used[allowance], now)
            if not room.calls or limit_queries.first_in_line({allowance: 1}):
                return False
            Usage.objects.filter(claim=nonce, kind=Usage.Kind.CALL).update(until=now + rule.per, claim="")
            bulk.insert(Usage, [slots.usage_of(claim, now)])
    except DatabaseError as error:
        if not _is_contention(error):
            raise
        return False
    return True


def tend() -> None:
    """Delete the usage that has ended, and recount the allowances whose settings have changed."""
    now = clock.now()
    current = ["", *(repr(rules.named(name)) for name in conf.setting("LIMITS"))]
    with atomic():
        ended = Usage.objects.filter(until__lte=now).select_for_update(skip_locked=True)
        Usage.objects.filter(pk__in=ended.values("pk")).delete()
        outdated = Recount.objects.filter(due__gt=now).exclude(rule__in=current).values_list("allowance", flat=True)
        bulk.insert(Recount, [{"allowance": allowance, "due": now} for allowance in outdated])


@contextmanager
def _exclusively() -> Iterator[None]:
    with transactions.bounded_atomic(_TIME_LIMIT, lock_wait=_LOCK_WAIT):
        Heartbeat.beat(Beat.GRANT)
        yield


def _is_contention(error: DatabaseError) -> bool:
    return is_lock_timeout(error) or errorcodes.is_conflict(error)


def _grant(allowances: list[str], now: float) -> None:
    # Tokens are counted before usage. A call that passes from one to the other meanwhile counts twice, and not never.
    holders = limit_queries.holders(allowances)
    if any(TokenState.OFFERED in counts for counts in holders.values()) and _withdraw_offers(allowances, now):
        holders = limit_queries.holders(allowances)
    used = limit_queries.usage(allowances, now)
    known = {allowance: rule for allowance in allowances if (rule := rules.of(allowance))}
    # The tokens of a limit that is no longer set go back to their step without a slot, and are dealt with there.
    rooms = dict.fromkeys(allowances, Room(_MOST_UNCLAIMED, now))
    rooms |= {name: room_in(rule, holders[name], used[name], now) for name, rule in known.items()}
    lines = limit_queries.first_in_line({name: room.calls + 1 for name, room in rooms.items()})
    turns = zip_longest(*(lines[name][: rooms[name].calls] for name in allowances))
    chosen = [pk for turn in turns for pk in turn if pk]
    admitted = execute(state.admit_sql(chosen, limit_queries.among_unlocked(chosen), now=now)) if chosen else 0
    if unknown := [name for name in allowances if name not in known]:
        Token.objects.filter(pk__in=chosen, allowance__in=unknown, state=TokenState.READY).update(allowance="")
    recounts = []
    for name, room in rooms.items():
        due = room.grows_at if len(lines[name]) > room.calls else math.inf
        if admitted < len(chosen) and lines[name]:
            due = min(due, now + _LOCKED_DELAY)
        if due < math.inf:
            recounts.append({"allowance": name, "due": due, "rule": repr(known.get(name))})
    bulk.insert(Recount, recounts)


def _withdraw_offers(allowances: list[str], now: float) -> int:
    """Take back the slots of external tasks that nobody has fetched. They stay on offer, and a fetch asks anew."""
    offers = Token.objects.holding_slots().filter(allowance__in=allowances, state=TokenState.OFFERED)
    lapsed = offers.filter(since__lte=now - _OFFER_SECONDS).select_for_update(no_key=True, skip_locked=True)
    return Token.objects.filter(pk__in=lapsed.values("pk")).update(allowance="")
