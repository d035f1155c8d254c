"""Calls a delegate."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import Awaitable
from typing import Any

from asgiref.sync import async_to_sync

from flows.engine import variables
from flows.engine.attempts.step import Step
from flows.engine.calls import timeouts
from flows.engine.calls.claims import Claim
from flows.language.graph import DelegateCall
from flows.models.graphs import digest_of
from flows.records import tracking
from flows.registry import Delegate
from flows.state import Report

#: A coroutine is cancelled at its limit, and interrupted only if that does not stop it.
_ASYNC_GRACE = 0.25


def step_for(claim: Claim, call: DelegateCall) -> Step[Any]:
    token = claim.token
    undoes = token.data["undoes"]["key"] if "undoes" in token.data else None
    return Step(
        name=call.name,
        record=None if claim.record is None else tracking.lend(claim.record),
        instance=claim.instance,
        fields=dict(call.fields),
        vars=copy.deepcopy(visible) if (visible := _visible_vars(claim, call)) else {},
        attempt=token.attempts + 1,
        # An undo that an abort interrupts is taken up on another visit, and must keep its key.
        idempotency_key=digest_of(f"undo {undoes}") if undoes else token.visit,
        undoes=undoes,
    )


def run(claim: Claim, call: DelegateCall, delegate: Delegate, step: Step[Any]) -> Report:
    """Returns what goes into the attempt's report."""
    grace = _ASYNC_GRACE if delegate.is_async else 0
    with timeouts.time_limit(claim.time_limit, grace=grace):
        result = delegate.function(step)
        if result is not None and inspect.isawaitable(result):
            # Unlike asyncio.run, this keeps the coroutine's ORM calls on this thread, inside the transaction.
            async_to_sync(_finish)(result, claim.time_limit)
    before = _visible_vars(claim, call)
    if not before and not step.vars:
        return {}
    after = dict.fromkeys(before) | step.vars
    changed = {name: v for name, v in after.items() if name not in before or repr(v) != repr(before[name])}
    return {"vars": variables.checked(claim.process, changed, held=claim.instance.vars, allowed=call.produces)}


async def _finish(result: Awaitable[Any], time_limit: float) -> None:
    async with asyncio.timeout(time_limit):
        await result


def _visible_vars(claim: Claim, call: DelegateCall) -> dict[str, Any]:
    held: dict[str, Any] = claim.instance.vars
    if call.uses is None:
        return held
    return {name: value for name, value in held.items() if name in call.uses or name in (call.produces or ())}
