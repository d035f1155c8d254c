"""Prometheus metrics. They are read from the database at each scrape, so every web process gives the same."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from django.db.models import Count, Sum
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from flows.db import clock
from flows.language.graph import Event
from flows.models import AttemptStatistic, Incident, Listener, Pause, Token
from flows.models.history import DURATION_BUCKETS
from flows.models.instances import Activity
from flows.operations import limits, messages, turns
from flows.operations.controls import breaker_statuses
from flows.operations.health import health

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Counts = Mapping[str, Counter[str]]


@dataclass(frozen=True)
class _Scrape:
    counts: Counts

    def collect(self) -> Iterable[Metric]:
        return [
            *_attempts(),
            *_processes(self.counts),
            *_turns(self.counts),
            *_workers(),
            *_holds(),
            *_limits(),
            *_messages(),
        ]


def exposition(counts: Counts) -> bytes:
    return generate_latest(_Scrape(counts))


def _attempts() -> Iterator[Metric]:
    attempts: Counter[tuple[str, ...]] = Counter()
    buckets: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0] * (len(DURATION_BUCKETS) + 1))
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    # Read all totals in one statement. Between two, rows could be merged, and a counter would seem to fall.
    totals = AttemptStatistic.objects.values_list("process", "step", "outcome", "code", "bucket")
    for process, step, outcome, code, bucket, count, spent in totals.annotate(Sum("count"), Sum("seconds")):
        attempts[process, step, outcome, "" if code is None else str(code)] += count
        buckets[process, step][bucket] += count
        seconds[process, step] += spent

    counter = CounterMetricFamily("flows_attempts", "Finished attempts.", labels=["process", "step", "outcome", "code"])
    for labels, count in sorted(attempts.items()):
        counter.add_metric(labels, count)
    yield counter

    bounds = [*map(str, DURATION_BUCKETS), "+Inf"]
    durations = HistogramMetricFamily(
        "flows_attempt_duration_seconds", "How long attempts took.", labels=["process", "step"]
    )
    for labels, counts in sorted(buckets.items()):
        durations.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), seconds[labels])
    yield durations


def _processes(counts: Counts) -> Iterator[Metric]:
    instances = {(name, activity): held[activity] for name, held in counts.items() for activity in Activity.values}
    yield _gauge("flows_instances", "Stored instances.", ["process", "activity"], instances)
    incidents = dict(Incident.objects.open().values_list("process").annotate(total=Count("*")))
    yield _gauge("flows_open_incidents", "Open incidents.", ["process"], {(n,): incidents.get(n, 0) for n in counts})


def _turns(counts: Counts) -> Iterator[Metric]:
    backlogs = turns.backlogs()
    for name, about, figure in [
        ("queued", "Steps that wait for a thread.", "queued"),
        ("queued_seconds", "About how long those will take, or 0 if that is unknown.", "wait"),
        ("behind", "Steps that wait for an earlier instance.", "behind"),
        ("stalled_lines", "Lines of oneAtATime whose turn is with a stalled instance.", "stalled_lines"),
    ]:
        yield _gauge(f"flows_{name}", about, ["process"], {(n,): getattr(backlogs[n], figure) or 0 for n in counts})


def _workers() -> Iterator[Metric]:
    found = health()
    seen = clock.instant(found.worker_seen_at) if found.worker_seen_at else 0
    for name, about, value in [
        ("healthy", "1 unless work is overdue or django-q2 is wedged.", found.ok),
        ("backlog", "Steps that are due and wait for a worker.", Token.objects.filter(due__lte=clock.now()).count()),
        ("oldest_overdue_seconds", "How long the oldest due step has waited.", found.oldest_overdue),
        ("oldest_blocked_seconds", "How long the oldest step has waited for a locked record.", found.oldest_blocked),
        ("unfetched_tasks", "External tasks that no worker has fetched in time.", found.unfetched),
        ("worker_seen_timestamp_seconds", "When a worker was last seen, or 0.", seen),
    ]:
        yield GaugeMetricFamily(f"flows_{name}", about, value=float(value))


def _holds() -> Iterator[Metric]:
    statuses = breaker_statuses().items()
    is_open = {(name,): status.breaker.is_open for name, status in statuses}
    yield _gauge("flows_breaker_open", "1 while the breaker is open.", ["breaker"], is_open)
    held = {(name,): status.held for name, status in statuses}
    yield _gauge("flows_breaker_held", "Steps that wait for the breaker to close.", ["breaker"], held)
    scope = ("process", "step", "breaker")
    yield _gauge("flows_paused", "1 for each pause.", scope, dict.fromkeys(Pause.objects.values_list(*scope), 1))


def _limits() -> Iterator[Metric]:
    statuses = limits.statuses()
    for name, attribute, about in [
        ("waiting", "waiting", "Steps that wait for the limit."),
        ("running", "running", "Calls under way under the limit."),
        ("held_back", "held_back", "Its allowances that a RetryAfter holds back."),
        ("wait_seconds", "wait", "About how long the last step in its longest line has left to wait."),
    ]:
        values = {(status.name,): value for status in statuses if (value := getattr(status, attribute)) is not None}
        yield _gauge(f"flows_limit_{name}", about, ["limit"], values)


def _messages() -> Iterator[Metric]:
    now, untaken = clock.now(), messages.untaken_by_name()
    # A name that a process waits for has its series before the first message comes.
    names = Listener.objects.filter(event=Event.MESSAGE).values_list("model")
    none = dict.fromkeys(sorted(names), 0.0)
    totals = none | {(each.name,): each.total for each in untaken}
    yield _gauge("flows_untaken_messages", "Messages that nothing has taken.", ["name"], totals)
    ages = none | {(each.name,): max(now - each.oldest, 0) for each in untaken}
    yield _gauge("flows_oldest_untaken_message_seconds", "The age of the oldest such message.", ["name"], ages)
    about = "The age of the oldest message or event that the workers have not finished with."
    yield GaugeMetricFamily("flows_oldest_undelivered_seconds", about, value=messages.oldest_undelivered())


def _gauge(name: str, about: str, labels: Sequence[str], values: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(name, about, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, float(value))
    return gauge
