"""Calls a delegate."""

from __future__ import annotations

import copy
import inspect
from typing import Any

from flows.engine import variables
from flows.engine.attempts import event_loops
from flows.engine.attempts.step import Step
from flows.engine.calls.claims import Claim
from flows.models.graphs import digest_of
from flows.records import tracking
from flows.registry import Delegate


def step_for(claim: Claim) -> Step[Any]:
    token = claim.token
    undone = token.data.get("undoes")
    undoes = undone["key"] if undone else None
    return Step(
        name=claim.call.name,
        record=None if claim.record is None else tracking.lend(claim.record),
        instance=claim.instance,
        fields=dict(claim.call.fields),
        vars=copy.deepcopy(visible) if (visible := visible_vars(claim)) else {},
        attempt=token.attempts + 1,
        # An undo that an abort interrupts is taken up on another visit, and must keep its key.
        idempotency_key=digest_of(f"undo {undoes}") if undoes else token.visit,
        undoes=undoes,
        outcome_unknown=undone is not None and "unknown" in undone,
    )


def run(claim: Claim, delegate: Delegate, step: Step[Any]) -> None:
    result = delegate.function(step)
    if result is not None and inspect.isawaitable(result):
        if step.record is not None and (deferred := step.record.get_deferred_fields()):
            # A coroutine could not load them when it reads them.
            step.record.refresh_from_db(fields=deferred)
        event_loops.run(result)


def changed_vars(claim: Claim, values: dict[str, Any]) -> dict[str, Any]:
    """Check and return the vars that differ from those that the call was given."""
    before = visible_vars(claim)
    if not before and not values:
        return {}
    after = dict.fromkeys(before) | values
    changed = {name: v for name, v in after.items() if name not in before or repr(v) != repr(before[name])}
    return variables.checked(claim.process, changed, held=claim.instance.vars, allowed=claim.call.produces)


def visible_vars(claim: Claim) -> dict[str, Any]:
    """An undo sees the vars that its call left, or the instance's if 0.1.0 listed the call."""
    if (undone := claim.token.data.get("undoes")) and "vars" in undone:
        return undone["vars"]
    return variables.visible(claim.call, held) if (held := claim.instance.vars) else {}
