"""Runs an instance that ended on an error route again, from the step that failed."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from django.db.models import Max

from flows.engine.batch import Batch
from flows.exceptions import WrongState
from flows.language.graph import Process
from flows.models import HistoryEntry, Incident
from flows.models.history import Kind
from flows.models.incidents import Resolution
from flows.models.instances import State
from flows.operations.base import Progress, Report, Target, Targets, actor_of, checked_reason, for_each


def rerun(instances: Targets, *, by: Any = None, reason: str = "", progress: Progress | None = None) -> Report:
    """The step keeps its idempotency key. Steps that failed in different branches all run again."""
    actor, reason = actor_of(by), checked_reason(reason)
    failures_by_batch: dict[Batch, dict[int, list[Incident]]] = {}

    def act(target: Target) -> None:
        run = target.run
        if run.batch not in failures_by_batch:
            failures_by_batch.clear()
            failures_by_batch[run.batch] = _routed_failures(list(run.batch.runs))
        failures = failures_by_batch[run.batch][run.instance.pk]
        if run.instance.state != State.COMPLETED or not failures:
            raise WrongState("The instance did not end on an error route.")
        if run.recall("compensated"):
            raise WrongState("The instance has compensated: what came before the failed step has been undone.")
        origins = _origins(run.process, failures)
        erased = frozenset(run.recall("erased", ()))
        if missing := [name for origin in origins for name in _needed(run.process, origin.step, erased)]:
            raise WrongState(f"It needs the secret {missing[0]}, which was erased when the instance ended.")
        run.instance.state, run.instance.ended_at = State.RUNNING.value, None
        for origin in origins:
            run.note(Kind.RERUN, origin.step, actor=actor, message=reason)
            token = run.spawn(origin.step)
            token.visit, token.attempts = origin.visit, origin.attempts
        run.batch.journal.rerun_instances.append(run.instance.pk)

    return for_each(instances, act, by, progress)


def _routed_failures(instance_ids: list[int]) -> dict[int, list[Incident]]:
    """By instance, the latest routed failure of each step that has not succeeded since, earliest first."""
    attempts = HistoryEntry.objects.filter(
        instance_id__in=instance_ids, kind__in=[Kind.SUCCEEDED, Kind.FAILED, Kind.ROUTED]
    )
    latest = attempts.values("instance_id", "step").annotate(latest=Max("id")).values("latest").order_by()
    mended = set(HistoryEntry.objects.filter(pk__in=latest, kind=Kind.SUCCEEDED).values_list("instance_id", "step"))
    routed = Incident.objects.filter(instance_id__in=instance_ids, resolution=Resolution.ROUTED)
    by_step = {(i.instance_id, i.step): i for i in routed.defer("traceback", "message").order_by("pk")}
    failures = defaultdict(list)
    for key, incident in by_step.items():
        if key not in mended:
            failures[incident.instance_id].append(incident)
    return failures


def _origins(process: Process, failures: list[Incident]) -> list[Incident]:
    """The failures that are not downstream of an earlier one."""
    origins: list[Incident] = []
    for failure in failures:
        if failure.step in process.steps and not any(failure.step in _reach(process, o.step) for o in origins):
            origins.append(failure)
    if not origins:
        raise WrongState("The failed step is not in the version that the instance has been migrated to.")
    return origins


def _needed(process: Process, start: str, erased: frozenset[str]) -> list[str]:
    """The erased secrets that a step uses before another has produced them anew."""
    return [
        name
        for name in sorted(erased)
        if any(name in (process.steps[step].uses or ()) for step in _reach(process, start, until_produced=name))
    ]


def _reach(process: Process, start: str, until_produced: str | None = None) -> set[str]:
    reached, frontier = {start}, [start]
    while frontier:
        step = process.steps[frontier.pop()]
        for edge in step.edges():
            has_produced = edge.outlet == "next" and until_produced in (step.produces or ())
            if edge.target and edge.target not in reached and not has_produced:
                reached.add(edge.target)
                frontier.append(edge.target)
    return reached
