"""Chooses what a worker's next batch takes: first whatever has fallen due, and then each process's queues in turn.

A token that is ready and has to wait stands in a queue of its process: one for new instances, and one for each callee
that had no room. So a backlog that cannot move is never in the way of work that can.
"""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from flows import state
from flows.db import claim_queries
from flows.db.claim_queries import QueueStatus
from flows.engine.batch import Batch
from flows.engine.calls.capacity import Capacity, callee_of
from flows.engine.run import Run

#: A batch takes at least this many of the tokens that have fallen due, since most need no thread.
_LEAST_DUE = 8
#: Each queue costs a batch a query.
_MOST_QUEUES = 4
#: When a callee has freed no thread for this long, new instances go on without it. Some may not need it.
_STUCK_SECONDS = 2.0


class _Origin(NamedTuple):
    """Where a token was picked up. Tokens of one origin tend to end at the same call."""

    process: str
    step: str = ""
    has_failed: bool | None = None


class Scheduler:
    """One for each dispatcher. It learns where tokens go, so as not to pick up more than there are threads for."""

    def __init__(self) -> None:
        self._leads_to: dict[_Origin, str] = {}
        self._due_leads_to = ""
        self._picked: dict[int, _Origin] = {}
        self._turns = itertools.count(1)
        self._last_turn = Counter[str]()
        self._had_room_at: dict[str, float] = {}

    def has_work(self, status: QueueStatus, capacity: Capacity, now: float) -> bool:
        is_due = min(status.earliest_due, status.message_due) <= now
        return is_due or any(self._room(queue, capacity, 1) for queue in status.ready(now))

    def pick(self, batch: Batch, status: QueueStatus, *, size: int, reported: int) -> list[Run]:
        """Lock up to about `size` instances, and return them in the order in which they may claim threads."""
        actual, expected, runs = batch.capacity, batch.capacity.copy(), []
        if status.earliest_due <= batch.now:
            wanted = max(expected.room(self._due_leads_to), reported, _LEAST_DUE) if self._due_leads_to else size
            runs = batch.admit(claim_queries.longest_due(batch.now, max(min(wanted, size), reported)))
        self._picked = {run.instance.pk: _origin(run) for run in runs}
        for origin in self._picked.values():
            if callee := self._leads_to.get(origin):
                expected.take(callee, origin.process)

        queues = self._in_turn((q for q in status.ready(batch.now) if self._room(q, actual, size)), expected)
        waiting = list(dict.fromkeys(state.process_of(queue) for queue in queues))
        rivals = len({*waiting, *(process for process, threads in expected.processes.items() if threads)})
        for queue in queues:
            process, callee = state.process_of(queue), self._callee(queue)
            quota = math.ceil(self._room(queue, expected, size) / (len(waiting) - waiting.index(process)))
            if callee and rivals > 1:
                # A process with less than its share of the threads goes before other processes' flows under way.
                owed = actual.calls_on(math.ceil(actual.size / rivals) - expected.processes[process], callee)
                quota = max(quota, min(owed, actual.room(callee)))
            if quota := min(quota, math.ceil(size / len(waiting))):
                taken = batch.admit(claim_queries.head_of(queue, batch.now, quota))
                self._last_turn[process] = next(self._turns)
                if callee:
                    expected.take(callee, process, len(taken))
                if not state.callee_of(queue):
                    self._picked |= dict.fromkeys((run.instance.pk for run in taken), _Origin(process))
                runs += taken
        return _interleaved(runs, actual) if rivals > 1 else runs

    def learn(self, batch: Batch) -> None:
        """Note which callee the picked tokens have claimed or queued for."""
        reached = {claim.instance.pk: callee_of(claim.call) for claim in batch.claims}
        reached |= {pk: state.callee_of(t.queue) for pk, run in batch.runs.items() for t in run.tokens if t.queue}
        learnt: dict[_Origin, str] = {}
        for pk, origin in self._picked.items():
            learnt[origin] = reached.get(pk) or learnt.get(origin, "")
        self._leads_to |= learnt
        if from_due := [callee for origin, callee in learnt.items() if origin.step]:
            self._due_leads_to = max(from_due) if all(from_due) else ""

    def _in_turn(self, queues: Iterable[str], capacity: Capacity) -> list[str]:
        """The process with the fewest calls goes first. Within a process, flows under way go before new ones."""

        def rank(queue: str) -> tuple[float, int, str, bool]:
            process = state.process_of(queue)
            return capacity.processes[process], self._last_turn[process], process, not state.callee_of(queue)

        return sorted(queues, key=rank)[:_MOST_QUEUES]

    def _callee(self, queue: str) -> str:
        return state.callee_of(queue) or self._leads_to.get(_Origin(state.process_of(queue)), "")

    def _room(self, queue: str, capacity: Capacity, size: int) -> int:
        """How many tokens of the queue could go on."""
        if not capacity.size:
            return 0
        if not (callee := self._callee(queue)):
            return size
        now, room = time.monotonic(), capacity.room(callee)
        if room or callee not in self._had_room_at:
            self._had_room_at[callee] = now
        is_stuck = now - self._had_room_at[callee] > _STUCK_SECONDS and capacity.used < capacity.size
        return size if is_stuck and not state.callee_of(queue) else room


def _origin(run: Run) -> _Origin:
    token = next((t for t in run.tokens if t.report), None) or next(iter(run.tokens), None)
    has_failed = "failure" in token.report if token and token.report else None
    return _Origin(run.instance.process, token.step if token else "-", has_failed)


def _interleaved(runs: list[Run], capacity: Capacity) -> list[Run]:
    """Order runs so that each next thread goes to the process that has the fewest."""
    counts, ranks = capacity.processes.copy(), {}
    for run in runs:
        counts[run.instance.process] += 1
        ranks[run] = counts[run.instance.process]
    return sorted(runs, key=ranks.__getitem__)
