"""An external task is a token at a `topic` step, with the notes that are kept on it from one claim to the next."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, cast

from flows.engine.batch import Batch
from flows.engine.calls import retries
from flows.engine.run import Run
from flows.engine.settings import Settings
from flows.exceptions import ClaimLost, NotFound, WrongState
from flows.language.graph import ExternalCall, Process
from flows.models import ProcessInstance, Token
from flows.state import ExternalNotes, TokenState

#: The variable that holds the primary key of the instance's record.
RECORD_KEY = "recordKey"
#: No worker can have the task until `due`: one has it, or it is waiting to retry.
LOCKED = (TokenState.RUNNING, TokenState.RETRYING)
SUSPENDED = (TokenState.PAUSED, TokenState.HELD, TokenState.LIMITED)

_ID = re.compile(r"([0-9]{1,18})-([0-9a-f]{32})-([0-9]{1,9})")


class TaskId(NamedTuple):
    instance: int
    visit: str
    #: Which claim on this visit. A task that nobody holds has the id of its next claim.
    claim: int

    @classmethod
    def parse(cls, text: str) -> TaskId:
        if not (found := _ID.fullmatch(text)):
            raise NotFound(missing(text))
        return cls(int(found[1]), found[2], int(found[3]))

    def __str__(self) -> str:
        return f"{self.instance}-{self.visit}-{self.claim}"


@dataclass(frozen=True, kw_only=True)
class Notes:
    """`state.ExternalNotes`, with the values that a task starts from."""

    claims: int = 0
    worker: str = ""
    offered: float = 0
    is_probe: bool = False
    passes_breaker: bool = False
    retries: int | None = None
    details: str = ""


@dataclass(frozen=True)
class Task:
    instance: ProcessInstance
    process: Process
    token: Token

    @classmethod
    def of(cls, run: Run, token: Token) -> Task:
        return cls(run.instance, run.process, token)

    @property
    def id(self) -> TaskId:
        return TaskId(self.instance.pk, self.token.visit, self.notes.claims + (0 if self.is_claimed else 1))

    @property
    def call(self) -> ExternalCall:
        """A step that can no longer be read counts as one that declares nothing. The engine stalls it."""
        return self.process.steps_of(ExternalCall).get(self.token.step) or ExternalCall(name=self.token.step, line=0)

    @property
    def notes(self) -> Notes:
        return Notes(**self.token.data.get("external", {}))

    @property
    def is_claimed(self) -> bool:
        return self.token.state == TokenState.RUNNING

    @property
    def offered_at(self) -> float:
        return self.notes.offered if self.is_claimed else self.token.since

    @property
    def locked_until(self) -> float | None:
        return self.token.due if self.token.state in LOCKED else None

    @property
    def deadline(self) -> float:
        """When the claim ends at the latest. The default time limit is for delegates: a worker names its own."""
        limit = self.call.failure.time_limit
        return self.token.since + (limit.seconds if limit else retries.LONGEST_WAIT)

    @property
    def keeps_own_count(self) -> bool:
        """Whether the step's `retry` or `onError` decides its retries, and not the worker."""
        return bool(self.call.failure.retry or self.call.failure.handled)

    @property
    def attempts_left(self) -> int | None:
        """Attempts left, including one under way. None if neither the step nor a worker has given a count."""
        if self.token.state == TokenState.STALLED:
            return 0
        if self.keeps_own_count:
            return max(
                1
                + retries.further_attempts(self.call.failure, Settings.read().default_retry)
                - self.token.attempts_used,
                1,
            )
        return self.notes.retries or None

    @property
    def inputs(self) -> dict[str, Any]:
        """The task's local variables: the record's key, and the step's `fields`."""
        return ({RECORD_KEY: self.instance.record_key} if self.instance.record_model else {}) | dict(self.call.fields)

    @property
    def vars(self) -> dict[str, Any]:
        return {name: value for name, value in self.instance.vars.items() if name in (self.call.uses or ())}

    def note(self, **changes: Any) -> None:
        self.token.keep({"external": cast(ExternalNotes, asdict(replace(self.notes, **changes)))})

    def lock_until(self, end: float) -> None:
        self.token.due = min(end, self.deadline)


def missing(task_id: object) -> str:
    return f"External task with id {str(task_id)[:100]} does not exist"


def lost(task_id: TaskId) -> ClaimLost:
    return ClaimLost(f"{missing(task_id)}: it was finished or cancelled, or its lock was lost.")


def at_visit(batch: Batch, task_id: TaskId) -> tuple[Run, Task] | None:
    """Find the task on this id's visit, whichever claim it is at. The batch has locked its instance."""
    if run := batch.runs.get(task_id.instance):
        for token in run.tokens:
            if token.visit == task_id.visit and token.topic:
                return run, Task.of(run, token)
    return None


def current(batch: Batch, task_id: TaskId, *, with_record: bool) -> tuple[Run, Task]:
    """Lock the task that has exactly this id."""
    batch.lock([task_id.instance], with_records=with_record)
    found = at_visit(batch, task_id)
    if found is None or found[1].id != task_id:
        raise lost(task_id)
    return found


def held_by(batch: Batch, task_id: TaskId, worker: str, *, with_record: bool) -> tuple[Run, Task]:
    """Lock a worker's task. A lock that has run out still counts until the engine has dealt with it."""
    run, task = current(batch, task_id, with_record=with_record)
    if not task.is_claimed:
        raise WrongState(f"External task {task_id} is not locked by worker {worker!r}, or by any other.")
    if task.notes.worker != worker:
        raise locked_by_another(task, worker)
    if batch.now >= task.deadline:
        raise lost(task_id)
    return run, task


def locked_by_another(task: Task, worker: str) -> WrongState:
    return WrongState(f"External task {task.id} is locked by worker {task.notes.worker!r}, not by {worker!r}.")
