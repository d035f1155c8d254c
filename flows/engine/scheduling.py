"""Chooses what a worker's next batch takes: first whatever has fallen due, and then each process's queues in turn.

A due token that has to wait stands in a queue of its process: one for new instances, two for each callee that had no
room, and one for a mass of tokens that fell due together. So a backlog is never in the way of other work. Queues go by
their first token's priority, then by turns, and within a process flows under way go before new ones.
"""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from typing import NamedTuple

from flows import state
from flows.db import claim_queries
from flows.db.claim_queries import QueueStatus
from flows.engine.batch import Batch
from flows.engine.calls.capacity import Capacity, callee_of
from flows.engine.run import Run

#: A batch takes at least this many of the tokens that have fallen due besides reports, since most need no thread.
_LEAST_DUE = 8
#: Each queue costs a batch a query.
_MOST_QUEUES = 4
#: When a callee has freed no thread for this long, new instances go on without it. Some may not need it.
_STUCK_SECONDS = 2.0
#: When the tokens that have fallen due are this late, each batch puts so many into their processes' queues.
_LATE_SECONDS, _QUEUED_AT_ONCE = 0.25, 5000


class _Origin(NamedTuple):
    """Where a token was picked up. Tokens of one origin tend to end at the same call."""

    #: A queue, or with a step, a process.
    name: str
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
        self._new: list[Run] = []
        self._is_behind = False

    def has_work(self, status: QueueStatus, capacity: Capacity, now: float) -> bool:
        is_due = min(status.earliest_due, status.message_due) <= now
        return is_due or any(self._room(queue, capacity, 1) for queue in status.ready(now))

    def pick(self, batch: Batch, status: QueueStatus, *, size: int, reported: int) -> list[Run]:
        """Lock up to about `size` instances, and return them in the order in which they may claim threads."""
        runs = self._fallen_due(batch, size, reported) if status.earliest_due <= batch.now else []
        self._picked, self._new = {run.instance.pk: _origin(run) for run in runs}, []
        ready = [queue for queue in status.ready(batch.now) if self._room(queue, batch.capacity, size)]
        levels = sorted({status.priorities[queue] for queue in ready}, reverse=True)
        expected, uncounted, queued = batch.capacity.copy(), runs.copy(), 0
        for level, lower in itertools.pairwise([*levels, None]):
            assert level is not None
            # A flow under way keeps its next thread, unless a higher priority wants it.
            for run in uncounted:
                if run.instance.priority >= level and (callee := self._leads_to.get(self._picked[run.instance.pk])):
                    expected.take(callee, run.instance.process)
            queues = [queue for queue in ready if status.priorities[queue] == level]
            taken = self._take_turns(batch, queues, expected, size=size, above=lower)
            runs += taken
            queued += len(taken)
            # The queues may now have a first whose priority is above the next level's, and the next batch will know.
            if lower is None or queued >= size or (taken and any(self._room(q, expected, 1) for q in queues)):
                break
            uncounted = [run for run in uncounted if run.instance.priority < level]
        return _in_order(runs, batch.capacity)

    def keep_new_behind(self, batch: Batch) -> None:
        """Queue the new instances that have found no thread apart, so that flows under way go before them."""
        claimed = {claim.instance.pk for claim in batch.claims}
        for run in self._new:
            for token in () if run.instance.pk in claimed else run.tokens:
                if callee := state.callee_of(token.queue):
                    token.queue = state.queue_name(run.instance.process, callee, is_new=True)
        self._new = []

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

    def _fallen_due(self, batch: Batch, size: int, reported: int) -> list[Run]:
        """Lock the tokens that are due and in no queue. A mass of them would go before everyone, and so is queued."""
        has_more = self._is_behind and claim_queries.queue_fallen_due(batch.now, _QUEUED_AT_ONCE) == _QUEUED_AT_ONCE
        # Reports come first in line, so there must be room behind them for a retry or a timer.
        room = batch.capacity.room(self._due_leads_to) if self._due_leads_to else size
        wanted = max(min(room, size), reported + min(_LEAST_DUE, size))
        due, late = claim_queries.longest_due(batch.now, wanted), batch.now - _LATE_SECONDS
        self._is_behind = has_more or (
            len(due) == wanted and any(t.state not in state.IN_ATTEMPT and t.due < late for t, _instance, _ in due)
        )
        return batch.admit(due)

    def _take_turns(
        self, batch: Batch, queues: list[str], expected: Capacity, *, size: int, above: int | None
    ) -> list[Run]:
        """Share the `expected` room between the processes of these queues, and count what they take against it."""
        actual, runs, queues = batch.capacity, [], self._in_turn(queues, expected)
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
                taken = batch.admit(claim_queries.head_of(queue, batch.now, quota, above=above))
                self._last_turn[process] = next(self._turns)
                if callee:
                    expected.take(callee, process, len(taken))
                if not state.callee_of(queue):
                    self._picked |= dict.fromkeys((run.instance.pk for run in taken), _Origin(queue))
                if state.holds_new(queue):
                    self._new += taken
                runs += taken
        return runs

    def _in_turn(self, queues: list[str], capacity: Capacity) -> list[str]:
        """The process with the fewest calls goes first. Within a process, flows under way go before new ones."""

        def rank(queue: str) -> tuple[float, int, str, bool, bool]:
            process = state.process_of(queue)
            turn = capacity.processes[process], self._last_turn[process], process
            return *turn, state.holds_new(queue), not state.callee_of(queue)

        return sorted(queues, key=rank)[:_MOST_QUEUES]

    def _callee(self, queue: str) -> str:
        return state.callee_of(queue) or self._leads_to.get(_Origin(queue), "")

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


def _in_order(runs: list[Run], capacity: Capacity) -> list[Run]:
    """Order runs so that each next thread goes to the highest priority, and then to the process that has the fewest."""
    if len({(run.instance.process, run.instance.priority) for run in runs}) < 2:
        return runs
    counts, ranks = capacity.processes.copy(), {}
    for run in sorted(runs, key=lambda run: -run.instance.priority):
        counts[run.instance.process] += 1
        ranks[run] = -run.instance.priority, counts[run.instance.process]
    return sorted(runs, key=ranks.__getitem__)
