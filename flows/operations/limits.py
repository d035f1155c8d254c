"""What waits for each limit, and for about how long."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Count, Q, Sum

from flows import conf
from flows.db import clock, limit_queries
from flows.db.limit_queries import Used
from flows.engine.limits import rules
from flows.engine.limits.rules import Rule
from flows.models import AttemptStatistic, ProcessDefinition, Token, Usage
from flows.models.tokens import TokenQuerySet
from flows.state import TokenState


@dataclass(frozen=True, kw_only=True)
class LimitStatus:
    name: str
    rule: Rule
    running: int
    #: How many steps wait, and in how many allowances.
    waiting: int
    keys: int
    #: How many of its allowances a `RetryAfter` holds back.
    held_back: int
    #: About how many seconds the last step in its longest line has left to wait. None if nothing tells.
    wait: float | None


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a step stands in the line for its allowance."""

    limit: str
    ahead: int
    wait: float | None


def statuses() -> list[LimitStatus]:
    if not conf.setting("LIMITS"):
        return []
    lines: dict[str, Counter[str]] = defaultdict(Counter)
    for allowance, count in _waiting().values_list("allowance").annotate(total=Count("*")):
        lines[rules.limit_of(allowance)][allowance] = count
    calling = Token.objects.holding_slots().filter(state=TokenState.RUNNING)
    running = Counter(map(rules.limit_of, calling.values_list("allowance", flat=True)))
    held_back = Counter(map(rules.limit_of, limit_queries.held_back(clock.now())))
    estimates = _Estimates()
    return [
        LimitStatus(
            name=name,
            rule=rule,
            running=running[name],
            waiting=lines[name].total(),
            keys=len(lines[name]),
            held_back=held_back[name],
            wait=next((estimates.wait(allowance, count - 1) for allowance, count in lines[name].most_common(1)), 0),
        )
        for name in sorted(conf.setting("LIMITS"))
        if (rule := rules.named(name))
    ]


def places(tokens: Iterable[Token]) -> dict[int, Place]:
    """By id, the place of each of these tokens that waits for a limit."""
    limited = [token for token in tokens if token.state == TokenState.LIMITED]
    estimates, found = _Estimates(), {}
    previous: Token | None = None
    ahead = 0
    for token in sorted(limited, key=lambda token: (token.allowance, -token.priority, token.limited_since, token.pk)):
        # Each is counted on from the one before, so a long line is read only once.
        line = _waiting().filter(allowance=token.allowance)
        peers = line.filter(_before(token), priority=token.priority)
        if previous and (previous.allowance, previous.priority) == (token.allowance, token.priority):
            ahead += peers.filter(limited_since__gte=previous.limited_since).exclude(_before(previous)).count()
        else:
            ahead = line.filter(priority__gt=token.priority).count() + peers.count()
        wait = estimates.wait(token.allowance, ahead)
        found[token.pk], previous = Place(limit=rules.limit_of(token.allowance), ahead=ahead, wait=wait), token
    return found


def _waiting() -> TokenQuerySet:
    return Token.objects.filter(state=TokenState.LIMITED)


def _before(token: Token) -> Q:
    return Q(limited_since__lte=token.limited_since) & ~Q(limited_since=token.limited_since, pk__gte=token.pk)


class _Estimates:
    def __init__(self) -> None:
        self._now = clock.now()
        self._used: dict[str, dict[str, Used]] = {}

    def wait(self, allowance: str, ahead: int) -> float | None:
        """Seconds until a step with so many ahead of it is called."""
        if not (rule := rules.of(allowance)):
            return None
        if allowance not in self._used:
            self._used[allowance] = limit_queries.usage([allowance], self._now)[allowance]
        calls, holds = self._used[allowance][Usage.Kind.CALL], self._used[allowance][Usage.Kind.HOLD]
        held, waits = max(holds.last - self._now, 0), []
        if rule.rate:
            first = min(calls.first - self._now, rule.per) if calls.total >= rule.rate else 0
            waits.append(max(first, held) + ahead // rule.rate * rule.per)
        if rule.at_once and (duration := self._durations.get(rules.limit_of(allowance))) is not None:
            waits.append(held + (ahead // rule.at_once + 1) * duration)
        return max(waits, default=held or None)

    @cached_property
    def _durations(self) -> dict[str, float]:
        """By limit, how long its steps' attempts have taken on average, in this hour and the last."""
        limits = {
            (definition.name, step.name): step.limit.name
            for definition in ProcessDefinition.objects.current()
            for step in definition.graph.steps.values()
            if step.limit
        }
        recent = AttemptStatistic.objects.filter(hour__gte=self._now // 3600 - 1).values_list("process", "step")
        counts, seconds = Counter[str](), defaultdict[str, float](float)
        for process, step, count, spent in recent.annotate(Sum("count"), Sum("seconds")):
            if name := limits.get((process, step)):
                counts[name] += count
                seconds[name] += spent
        return {name: seconds[name] / count for name, count in counts.items()}
