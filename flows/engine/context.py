"""What the instances in one batch share: the time, users' rows, the claims made so far, and the writes to come."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from flows.db import clock, transactions
from flows.engine.calls.admission import Admission
from flows.engine.calls.capacity import Capacity
from flows.engine.calls.claims import Claim
from flows.engine.inbox import Inbox
from flows.engine.limits.slots import Slots
from flows.engine.lines import Lines
from flows.engine.pending import PendingWrites
from flows.engine.settings import Settings
from flows.records.events import RecordEvent
from flows.records.rows import Rows


class BatchContext:
    def __init__(self, *, in_worker: bool = False, capacity: Capacity | None = None, actor: str = "") -> None:
        self.now = clock.now()
        #: In a worker, a locked row defers the step and a gate's refusal stalls it. Elsewhere we wait, and raise.
        self.in_worker = in_worker
        #: The threads that are free for the calls that it claims.
        self.capacity = capacity or Capacity()
        #: How many more external tasks it may claim.
        self.room = 0
        #: The topics whose external calls it may claim, each with the seconds that the lock lasts.
        self.topics: Mapping[str, float] = {}
        self.rows = Rows(wait=not in_worker)
        self.pending = PendingWrites(self.now, actor)
        self.inbox = Inbox()
        #: Its runs, by instance id.
        self.runs: dict[int, Any] = {}
        self.claims: list[Claim] = []
        #: When it first wrote through a model's save(), and the last error that a savepoint kept to one such write.
        self.saving_since: float | None = None
        self.confined: Exception | None = None
        #: The events that its writes to users' rows raise.
        self.record_events: list[RecordEvent] = []
        #: The ids of the tokens to delete.
        self.dropped: list[int] = []

    @cached_property
    def settings(self) -> Settings:
        return Settings.read()

    @cached_property
    def is_strict(self) -> bool:
        return transactions.is_strict()

    @cached_property
    def admission(self) -> Admission:
        return Admission(self.now)

    @cached_property
    def slots(self) -> Slots:
        return Slots(self.now)

    @cached_property
    def lines(self) -> Lines:
        return Lines(self.now)
