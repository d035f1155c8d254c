"""Counts for the admin, `flows status` and the metrics."""

from __future__ import annotations

from collections import Counter, defaultdict

from django.db.models import Count, Sum

from flows.db import clock
from flows.models import AttemptStatistic, ProcessInstance


def activity_counts() -> dict[str, Counter[str]]:
    """Count instances by process and activity. One stalled at its `abortOn` step counts as cancelled and as stalled."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    totals = ProcessInstance.objects.values_list("activity", "process").annotate(total=Count("*"))
    for activity, process, count in totals:
        counts[process][activity] = count
    for process, count in ProcessInstance.objects.stalled_after_abort().values_list("process").annotate(Count("pk")):
        counts[process][ProcessInstance.Activity.STALLED.value] += count
    return counts


def failures_by_hour(hours: int = 24) -> dict[str, list[int]]:
    """By process, the failed attempts in each of the last hours. The current hour is last."""
    first = int(clock.now() // 3600) - hours + 1
    failed = AttemptStatistic.objects.filter(outcome="failed", hour__gte=first, hour__lt=first + hours)
    series: dict[str, list[int]] = defaultdict(lambda: [0] * hours)
    for process, hour, count in failed.values_list("process", "hour").annotate(Sum("count")):
        series[process][hour - first] = count
    return series
