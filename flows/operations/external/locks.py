"""Claiming external tasks, and keeping or giving up a claim."""

from __future__ import annotations

import operator
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from django.db.models import Q, QuerySet

from errorcodes import assign_codes
from flows import conf, signals
from flows.db import clock
from flows.db.primary import atomic
from flows.engine import cancelling, interpreter
from flows.engine.batch import Batch
from flows.engine.events.dispatching import dispatch
from flows.engine.limits.granting import grant
from flows.engine.run import Run
from flows.exceptions import WrongState
from flows.models import Token
from flows.operations.base import actor_of, batch_by
from flows.operations.external import tasks
from flows.operations.external.finding import Filter, external_tokens
from flows.operations.external.tasks import Task, TaskId
from flows.state import TokenState

MOST_TASKS = 1000
_LOOK_EVERY = 0.2
#: How much further down the queue to look, while those at its head are paused, held, or have a locked record.
_LOOK_PAST = (0, 16, 256)


@dataclass(frozen=True, kw_only=True)
class Subscription:
    lock_seconds: float
    only: Filter = field(default_factory=Filter.all)


@assign_codes()
def fetch_and_lock(
    worker: str,
    topics: Mapping[str, Subscription],
    *,
    most: int,
    wait: float = 0,
    newest_first: bool = False,
    by_priority: bool = False,
    by: Any = None,
) -> list[Task]:
    """Claim tasks of these topics. While there are none, look again for `wait` seconds, with no transaction open."""
    if not topics or most <= 0:
        return []
    ends = time.monotonic() + min(wait, conf.seconds(conf.setting("LONG_POLL_LIMIT")))
    tokens = external_tokens().filter(_matching(topics))

    def fetch(among: QuerySet[Token]) -> tuple[list[Task], bool]:
        """Also returns whether any task has to ask its limit first."""
        with atomic():
            batch = Batch(in_worker=True, actor=actor_of(by))
            batch.room = min(most, MOST_TASKS)
            claimed = _fetch(batch, among, topics, worker, newest_first=newest_first, by_priority=by_priority)
            _save(batch)
        return claimed, bool(batch.slots.awaited)

    while True:
        if tokens.filter(Q(state=TokenState.OFFERED) | Q(due__lte=clock.now())).exists():
            claimed, has_asked = fetch(tokens)
            if has_asked and not claimed:
                grant()
                claimed, _ = fetch(tokens & Token.objects.holding_slots())
            if claimed:
                return claimed
        if (left := ends - time.monotonic()) <= 0:
            return []
        time.sleep(min(left, _LOOK_EVERY))


def lock(task_id: str, worker: str, seconds: float, *, by: Any = None) -> None:
    """Claim one task by its id, which then stays its id."""
    wanted = TaskId.parse(task_id)
    with batch_by(by) as batch:
        run, task = tasks.current(batch, wanted, with_record=True)
        if task.is_claimed and batch.now < (task.token.due or 0):
            if task.notes.worker != worker:
                raise tasks.locked_by_another(task, worker)
            task.lock_until(batch.now + seconds)
            return
        batch.room = 1
        claimed = _claim(run, task.token, worker, seconds)
        if claimed and claimed.id.visit == wanted.visit:
            task.note(claims=wanted.claim)
            return
        if claimed:
            # The lock that ran out was the step's last failure, and its route led to another task of the topic.
            _offer_again(run, claimed)
    # Raised outside the transaction, so that what the engine did instead is committed.
    if not tasks.at_visit(batch, wanted):
        raise tasks.lost(wanted)
    raise WrongState(f"External task {task_id} cannot be locked now: it is {task.token.get_state_display()}.")


def extend_lock(task_id: str, worker: str, seconds: float, *, by: Any = None) -> None:
    """Make the worker's lock end `seconds` from now."""
    with batch_by(by) as batch:
        _run, task = tasks.held_by(batch, TaskId.parse(task_id), worker, with_record=False)
        if batch.now >= (task.token.due or 0):
            raise WrongState(f"The lock on external task {task_id} has run out, and cannot be extended.")
        task.lock_until(batch.now + seconds)


def unlock(task_id: str, *, by: Any = None) -> None:
    """Release a claim. That uses no attempt, and the task keeps its position in the queue."""
    with batch_by(by) as batch:
        run, task = tasks.current(batch, TaskId.parse(task_id), with_record=False)
        if task.is_claimed:
            _offer_again(run, task)


def _matching(topics: Mapping[str, Subscription]) -> Q:
    whole = Q(topic__in=[name for name, topic in topics.items() if not topic.only.condition])
    parts = (Q(topic=name) & topic.only.condition for name, topic in topics.items() if topic.only.condition)
    return reduce(operator.or_, parts, whole)


def _fetch(
    batch: Batch,
    tokens: QuerySet[Token],
    topics: Mapping[str, Subscription],
    worker: str,
    *,
    newest_first: bool,
    by_priority: bool,
) -> list[Task]:
    """Claim as many of these tokens as the batch has room for."""
    # Two queues, as each is in the order of an index. What is due is about to be offered, so it is the newest.
    offered, due = tokens.filter(state=TokenState.OFFERED), tokens.filter(due__lte=batch.now)
    first, sign = ["-priority"] if by_priority else [], "-" if newest_first else ""
    queues = [offered.order_by(*first, f"{sign}since"), due.order_by(*first, f"{sign}due")]
    if newest_first and not by_priority:
        queues.reverse()
    claimed = []
    for further in _LOOK_PAST:
        for queue in queues:
            for run, token in _take(batch, queue, batch.room + further, tokens) if batch.room else ():
                if batch.room and run.has(token) and token.topic in topics:
                    claimed.append(_claim(run, token, worker, topics[token.topic].lock_seconds))
        if batch.claims or not batch.runs:
            break
    # One branch's step may have cancelled the instance after another's was claimed.
    return [task for task in claimed if task and batch.runs[task.instance.pk].has(task.token)]


def _take(batch: Batch, queue: QuerySet[Token], limit: int, wanted: QuerySet[Token]) -> list[tuple[Run, Token]]:
    """Lock the head of the queue with its records, and return the `wanted` tokens of those instances."""
    runs = batch.attach_records(batch.take(queue, limit))
    branching = [run.instance.pk for run in runs if len(run.tokens) > 1]
    branches = set(wanted.filter(instance_id__in=branching).values_list("pk", flat=True)) if branching else set()
    return [(run, token) for run in runs for token in run.tokens if len(run.tokens) == 1 or token.pk in branches]


def _claim(run: Run, token: Token, worker: str, seconds: float) -> Task | None:
    """Try to claim the token for the worker. None if it turns out to be paused, held, aborted, or out of attempts."""
    batch = run.batch
    offered = token.since if token.due is None else token.due
    earlier, room = len(batch.claims), batch.room
    batch.topics, batch.room = {token.topic: seconds}, 1
    interpreter.execute(run, [token])
    if len(batch.claims) == earlier:
        batch.room = room
        return None
    batch.room = room - 1
    claim = batch.claims[-1]
    task = Task.of(run, claim.token)
    task.note(
        claims=task.notes.claims + 1,
        worker=worker,
        offered=offered,
        is_probe=claim.is_probe,
        passes_breaker=claim.passes_breaker,
    )
    task.lock_until(batch.now + seconds)
    return task


def _offer_again(run: Run, task: Task) -> None:
    if cancelling.is_interrupted(run, task.token):
        cancelling.settle(run, task.token)
        return
    run.set_state(task.token, TokenState.OFFERED, None)
    task.token.since = task.notes.offered


def _save(batch: Batch) -> None:
    dispatch(batch.save())
    # Wake a worker for what falls due later, such as the end of a lock: this request will be gone by then.
    dues = [token.due for run in batch.runs.values() for token in run.tokens if token.due is not None]
    if dues := [batch.now] if batch.slots.has_asked else dues:
        signals.work_due.send(Token, at=min(dues))
