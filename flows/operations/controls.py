"""Pausing and resuming a process, one of its steps or a breaker, and closing a breaker by hand."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Q

from errorcodes import assign_codes
from flows import signals, state
from flows.db import clock
from flows.db.primary import atomic
from flows.engine.calls import breakers
from flows.exceptions import InvalidInput, NotFound
from flows.models import Breaker, Pause, ProcessDefinition, Token
from flows.operations import definitions
from flows.operations.base import actor_of, checked_reason

logger = logging.getLogger("flows")


@dataclass(frozen=True)
class BreakerStatus:
    breaker: Breaker
    is_paused: bool
    #: How many of its steps wait for it to close, and how many for a pause to be lifted.
    held: int
    parked: int


@assign_codes()
def pause(process: str = "", step: str = "", *, breaker: str = "", by: Any = None, reason: str = "") -> Pause:
    """Pause a process, one of its steps, or the calls behind a breaker. Attempts that are under way finish."""
    scope = _scope(process, step, breaker)
    if breaker and breaker not in breaker_names():
        raise NotFound(f"No step names a breaker {breaker!r}.")
    if process:
        definitions.find(process)
    if step and not any(step in version.graph.steps for version in ProcessDefinition.objects.filter(name=process)):
        raise NotFound(f"{process} has no step named {step!r}.")
    details = {"paused_at": clock.moment(), "paused_by": actor_of(by), "reason": checked_reason(reason)}
    paused, is_new = Pause.objects.get_or_create(**scope, defaults=details)
    if is_new:
        logger.info("%s paused %s. %s", paused.paused_by or "The application", paused, paused.reason)
    return paused


@assign_codes()
def resume(process: str = "", step: str = "", *, breaker: str = "", by: Any = None) -> int:
    """Lift a pause, and return how many waiting steps were queued. Any that another pause covers will stop again."""
    scope = _scope(process, step, breaker)
    parked = Token.objects.filter(breaker=breaker) if breaker else Token.objects.filter(instance__process=process)
    with atomic():
        if not Pause.objects.filter(**scope).delete()[0]:
            return 0
        now = clock.now()
        queued = state.resume(parked.filter(step=step) if step else parked, now=now)
        signals.work_due.send(Token, at=now)
    logger.info("%s resumed %s.", actor_of(by) or "The application", Pause(**scope))
    return queued


@assign_codes()
def close_breaker(name: str, *, by: Any = None) -> None:
    """Release what the breaker holds, without waiting for a probe."""
    if name not in breaker_names():
        raise NotFound(f"No step names a breaker {name[:100]!r}.")
    with atomic():
        for breaker in Breaker.objects.filter(name=name).select_for_update(no_key=True):
            breakers.close(breaker)
    logger.info("%s closed breaker %s.", actor_of(by) or "The application", name)


def all_breakers() -> list[Breaker]:
    """Return every breaker. One that has never seen a failure has no row, and is given as an unsaved, closed one."""
    stored = {breaker.name: breaker for breaker in Breaker.objects.all()}
    return [stored.get(name) or Breaker(name=name) for name in sorted(breaker_names())]


def breaker_statuses() -> dict[str, BreakerStatus]:
    paused = set(Pause.objects.values_list("breaker", flat=True))
    held, parked = Q(state=Token.State.HELD), Q(state=Token.State.PAUSED)
    totals = Token.objects.filter(held | parked).values_list("breaker")
    counts = {
        name: both for name, *both in totals.annotate(held=Count("pk", filter=held), parked=Count("pk", filter=parked))
    }
    return {b.name: BreakerStatus(b, b.name in paused, *counts.get(b.name, (0, 0))) for b in all_breakers()}


@assign_codes()
def find_pause(process: str = "", step: str = "", *, breaker: str = "") -> Pause:
    scope = _scope(process, step, breaker)
    if found := Pause.objects.filter(**scope).first():
        return found
    others = ", ".join(map(str, Pause.objects.order_by("pk"))) or "nothing"
    raise NotFound(f"There is no pause of {Pause(**scope)}. Paused now: {others}.")


def breaker_names() -> set[str]:
    """Return the breakers that a current definition names, and those that have a row."""
    steps = (step for definition in ProcessDefinition.objects.current() for step in definition.graph.steps.values())
    named = {step.failure.breaker for step in steps if step.failure.breaker}
    return named | set(Breaker.objects.values_list("name", flat=True))


def _scope(process: str, step: str, breaker: str) -> dict[str, str]:
    """Check that the arguments name one thing to pause, and return them as a Pause's columns."""
    if bool(process) == bool(breaker) or (step and not process):
        raise InvalidInput("Name a process, a process and one of its steps, or a breaker.")
    if not (process + step + breaker).isprintable():
        raise InvalidInput("A name holds only printable characters.")
    return {"process": process, "step": step, "breaker": breaker}
