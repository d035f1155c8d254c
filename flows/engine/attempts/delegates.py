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
from flows.state import Report


def step_for(claim: Claim) -> Step[Any]:
    token = claim.token
    undoes = token.data["undoes"]["key"] if "undoes" in token.data else None
    return Step(
        name=claim.call.name,
        record=None if claim.record is None else tracking.lend(claim.record),
        instance=claim.instance,
        fields=dict(claim.call.fields),
        vars=copy.deepcopy(visible) if (visible := _visible_vars(claim)) else {},
        attempt=token.attempts + 1,
        # An undo that an abort interrupts is taken up on another visit, and must keep its key.
        idempotency_key=digest_of(f"undo {undoes}") if undoes else token.visit,
        undoes=undoes,
    )


def run(claim: Claim, delegate: Delegate, step: Step[Any]) -> Report:
    """Call the delegate, and return the vars that it has changed."""
    result = delegate.function(step)
    if result is not None and inspect.isawaitable(result):
        if step.record is not None and (deferred := step.record.get_deferred_fields()):
            # A coroutine could not load them when it reads them.
            step.record.refresh_from_db(fields=deferred)
        event_loops.run(result)
    before = _visible_vars(claim)
    if not before and not step.vars:
        return {}
    after = dict.fromkeys(before) | step.vars
    changed = {name: v for name, v in after.items() if name not in before or repr(v) != repr(before[name])}
    return {"vars": variables.checked(claim.process, changed, held=claim.instance.vars, allowed=claim.call.produces)}


def _visible_vars(claim: Claim) -> dict[str, Any]:
    held: dict[str, Any] = claim.instance.vars
    uses, produces = claim.call.uses, claim.call.produces or ()
    return held if uses is None else {name: value for name, value in held.items() if name in uses or name in produces}
