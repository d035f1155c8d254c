"""What the engine stores about live work: a token's states, the moves between them, and the JSON that goes with them.

Every change of a token's state is made by a function here. The keys of the typed dicts are a stored format: changing
one takes a data migration.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

from django.db.models import QuerySet, TextChoices
from django.utils.translation import gettext_lazy as _

if TYPE_CHECKING:
    from typing import Protocol

    class _Token(Protocol):
        state: Any
        due: Any
        since: Any
        claim: Any
        queue: Any
        blocked_since: Any
        allowance: Any


class TokenState(TextChoices):
    #: At a step that the next batch will take.
    READY = "ready", _("ready")
    #: Claimed for an attempt. Its lease ends at `due`.
    RUNNING = "running", _("running")
    #: The attempt has ended, and `report` says how.
    REPORTED = "reported", _("call ended")
    #: Its next attempt is at `due`.
    RETRYING = "retrying", _("retrying")
    #: Waiting for a timer, an event, a person or its branches.
    WAITING = "waiting", _("waiting")
    OFFERED = "offered", _("waiting for an external worker")
    HELD = "held", _("held by a breaker")
    #: It waits for a slot in its `allowance`.
    LIMITED = "limited", _("waiting for a limit")
    PAUSED = "paused", _("paused")
    #: Under `oneAtATime`, an earlier instance has yet to end.
    BEHIND = "behind", _("waiting its turn")
    #: It has an open incident.
    STALLED = "stalled", _("stalled")


_S = TokenState

#: Where a token may go from each state. It may also stay in its state, and be removed in any.
TRANSITIONS: Mapping[str, frozenset[TokenState]] = {
    _S.READY: frozenset({_S.RUNNING, _S.WAITING, _S.OFFERED, _S.HELD, _S.LIMITED, _S.PAUSED, _S.BEHIND, _S.STALLED}),
    _S.RUNNING: frozenset({_S.REPORTED, _S.READY, _S.OFFERED, _S.STALLED}),
    _S.REPORTED: frozenset({_S.READY, _S.RETRYING, _S.STALLED}),
    _S.RETRYING: frozenset({_S.READY, _S.STALLED}),
    _S.WAITING: frozenset({_S.READY, _S.STALLED}),
    _S.OFFERED: frozenset({_S.RUNNING, _S.READY, _S.HELD, _S.LIMITED, _S.PAUSED, _S.STALLED}),
    _S.HELD: frozenset({_S.READY, _S.STALLED}),
    _S.LIMITED: frozenset({_S.READY, _S.STALLED}),
    _S.PAUSED: frozenset({_S.READY, _S.STALLED}),
    _S.BEHIND: frozenset({_S.READY, _S.STALLED}),
    _S.STALLED: frozenset({_S.READY, _S.REPORTED, _S.WAITING}),
}
#: An attempt is in progress from its claim until a batch has read its report.
IN_ATTEMPT = frozenset({_S.RUNNING, _S.REPORTED})
#: A token keeps its slot in an allowance while it moves from one of these states to another, or to running.
_BEFORE_CLAIM = frozenset({_S.READY, _S.OFFERED})

#: The move from running to reported, for a worker that has not locked the token. It changes nothing once the claim is
#: gone. Its parameters are the time, the report, the token's id and the claim.
REPORT_SQL = "UPDATE flows_token SET state = 'reported', claim = '', due = %s, report = %s WHERE id = %s AND claim = %s"


class IllegalTransition(Exception):
    """A fault in the engine: it tried a move that TRANSITIONS does not list."""


def move(token: _Token, state: TokenState, *, due: float | None, now: float) -> None:
    """Change the state of a token that a batch has locked."""
    if state != token.state and state not in TRANSITIONS[token.state]:
        raise IllegalTransition(f"A token cannot go from {token.state} to {state}.")
    if token.state in IN_ATTEMPT and state != _S.RUNNING:
        _stop_running(token)
    if token.allowance and state != _S.RUNNING and not {token.state, state} <= _BEFORE_CLAIM:
        token.allowance = ""
    token.state, token.due, token.since, token.blocked_since, token.queue = state.value, due, now, None, ""


def remove(token: _Token) -> None:
    """End the path of a token that a batch has locked. The batch deletes its row."""
    if token.state in IN_ATTEMPT:
        _stop_running(token)


def resume(tokens: QuerySet[Any], *, now: float) -> int:
    """Make the paused ones among these tokens ready, in one statement, and return how many."""
    return tokens.filter(state=_S.PAUSED).update(state=_S.READY, due=now, since=now)


def admit_sql(ids: Sequence[int], condition: str, *, now: float) -> str:
    """The move from limited to ready, with a slot, for tokens that no batch has locked. They fall due in this order."""
    dues = " ".join(f"WHEN {pk:d} THEN {now - (len(ids) - place) * 1e-6!r}" for place, pk in enumerate(ids))
    # Written so that the planner goes by id, and not through the index of all limited tokens.
    changes = f"due = CASE id {dues} END, since = {now!r}"
    return f"UPDATE flows_token SET state = 'ready', {changes} WHERE {condition} AND state || '' = 'limited'"


#: In place of a callee, it names the queue for a mass of tokens that have fallen due together.
FALLEN_DUE = "\tdue"


def queue_name(process: str, callee: str = "", *, is_new: bool = False) -> str:
    """A due token waits in a queue of its process: for a thread of this callee, or with none, for its first step.

    An instance that has yet to make a call `is_new`, and waits apart from the flows under way.
    """
    # No name holds a tab.
    return f"{process}\t{callee}\t" if callee and is_new else f"{process}\t{callee}"


def process_of(queue: str) -> str:
    return queue.partition("\t")[0]


def callee_of(queue: str) -> str:
    return queue.partition("\t")[2].removesuffix("\t").removeprefix(FALLEN_DUE)


def holds_new(queue: str) -> bool:
    return queue.endswith("\t")


def _stop_running(token: _Token) -> None:
    """Give up what the token's attempt held. Every attempt ends here: reported, lost, released or cancelled."""
    token.claim = ""


#: By mailbox, the code and the text with which a mail server refused it.
Refusals = dict[str, tuple[int, str]]


class RoutedError(TypedDict):
    """The failure that sent a path down an error route, for `{error}` and `{errorCode}`."""

    message: str
    code: int | None


class CompletedCall(TypedDict):
    """A call that has an `undo`: its step, and the idempotency key that it ran under."""

    step: str
    key: str
    #: The vars as the call left them. Absent from what 0.1.0 stored.
    vars: NotRequired[dict[str, Any]]
    #: The call may or may not have done its work.
    unknown: NotRequired[bool]
    #: It is to be undone now that the instance is cancelled, with or without a `compensate` step.
    owed: NotRequired[bool]


class FailedStep(TypedDict):
    """A step that left by its error route, from which an operator can run the instance again."""

    step: str
    visit: str
    attempts: int
    sideOf: NotRequired[list[str]]
    mailed: NotRequired[list[str]]


class ExternalNotes(TypedDict, total=False):
    """What is kept on an external task from one claim to the next."""

    claims: int
    #: These four describe the latest claim.
    worker: str
    offered: float
    is_probe: bool
    passes_breaker: bool
    #: The worker's own count, for a step that declares none.
    retries: int | None
    #: The details of the latest failure.
    details: str


class Mismatch(TypedDict):
    """A column that only one of a model and its table has. With a blank column, the table is missing."""

    table: str
    column: str


class TokenData(TypedDict, total=False):
    """`Token.data`. It is replaced and never edited, so that a batch can see that it has changed."""

    # These two stay with the path. The others are dropped when it reaches its next step.
    error: RoutedError
    #: The user tasks whose `timeout` began this path.
    sideOf: list[str]

    # At any step.
    #: How many times the step was begun in isolation and its worker did not come back.
    marks: int
    #: How many times the step met a database conflict in isolation.
    conflicts: int
    #: When a token that stalled while waiting began to wait, so that a retry does not restart its timers.
    waitingSince: float
    #: When a worker first left the step to others, since its code cannot take it.
    leftSince: float
    #: What the step last failed on. A worker whose models have the same mismatch does not try it again.
    mismatch: Mismatch

    # At a call.
    #: The kind of the latest failure, and how many of that kind came in a row.
    streak: tuple[str, int]
    #: How many RetryAfters have spent no attempt, and when the first came, with the instance's skipped seconds added.
    snoozes: tuple[int, float]
    #: Its worker has been lost once.
    lost: bool
    #: Its worker has been lost again. This many such calls may run together, or did when it was last claimed.
    suspect: int
    #: Under a limit: its latest claim, and when that attempt's time limit ends.
    slot: tuple[str, float]
    #: At a `compensate` step, the call that is being undone.
    undoes: CompletedCall
    #: At a step that has an `undo`, an attempt's outcome is unknown. These are the vars that it had set.
    unknown: dict[str, Any]
    external: ExternalNotes
    #: In a fan-out, the key of the last row done, and how many were sent, skipped and failed.
    after: str
    counts: dict[str, int]
    #: The mailboxes that have had the step's message, or in a fan-out the message of `mailedRow`.
    mailed: list[str]
    mailedRow: str
    #: Those that the server has refused for good. An operator's retry tries them again.
    refused: Refusals
    #: In a fan-out, those that have been mailed and that the history has yet to name.
    unnamed: list[str]

    # At a user task.
    #: It has an open UserTask.
    task: bool
    #: Its `timeout` has fired.
    timedOut: bool
    #: Whoever had the task is gone, so it must be assigned again.
    abandoned: bool

    # At a wait.
    #: Present when the step reads the record while it waits: when its earliest timer fires.
    until: float | None
    #: The key of the message that it waits for.
    key: str


DataKey = Literal[
    "marks",
    "conflicts",
    "waitingSince",
    "streak",
    "snoozes",
    "refused",
    "lost",
    "suspect",
    "abandoned",
    "leftSince",
    "mismatch",
]


class StoredFailure(TypedDict):
    """A `retries.Failure`, with its kind under `nature`."""

    nature: str
    message: str
    code: int
    name: str | None
    delay: float | None
    retries: int | None
    traceback: str


class Report(TypedDict, total=False):
    """`Token.report`: how an attempt ended. It has `at` and `duration` by the time it is stored."""

    at: float
    #: In seconds; None if the worker was lost.
    duration: float | None
    #: Absent after a success.
    failure: StoredFailure
    #: The failed attempt was a breaker's probe.
    probe: bool
    #: The vars that the call set.
    vars: dict[str, Any]
    #: At a step that has an `undo`, the attempt failed in a way that an abort can cause, and had set these vars.
    left: dict[str, Any]
    #: With `left`: its outcome is unknown even if there is no abort.
    unknown: bool
    #: For a mail: "sent" or "skipped".
    outcome: str
    #: What the history should say.
    note: str
    #: The external worker that answered.
    worker: str


class StoredEvent(TypedDict):
    """A `RecordEvent` that the code which met it could not evaluate."""

    model: str
    key: str
    kinds: list[str]
    origin: int | None
    #: A snapshot of the row.
    values: dict[str, Any]


class Notice(TypedDict, total=False):
    """`Message.payload`, in the engine's own messages."""

    #: The instance that the event is for raised it itself.
    own: bool
    #: In place of `own`, or for a trigger, an event that has yet to be evaluated.
    event: StoredEvent
    #: For a trigger, the id and the payload of the message that it has yet to be tried on.
    message: int
    payload: Any
    #: For a trigger, the events that came since, which the instance would have heard if it had started at once.
    since: list[StoredEvent]
    #: The id of the stalled instance that says that no code can read the message's trigger.
    stalled: int
    #: For a repeat, the id of the process's newest instance for the record when that changed.
    after: int


class InstanceMemory(TypedDict, total=False):
    """`ProcessInstance.memory`. An empty value is not stored."""

    #: The action chosen in the latest user task.
    action: str | None
    #: The record has changed, so its repeating process starts again when this instance ends: a `Notice.after`.
    again: int | None
    #: After a migration, the new name of each renamed wait, for events that were already on their way.
    renamedWaits: dict[str, str]
    #: The calls that `compensate` would undo, oldest first.
    undo: list[CompletedCall]
    #: By visit, the calls that were under way at the abort and are allowed to end.
    interrupted: dict[str, CompletedCall]
    #: The `compensate` step of `abortOn`, while it waits for those calls.
    then: str | None
    #: By visit, the step of each fetched external task that the abort withdrew. Its worker may still answer.
    unanswered: dict[str, str]
    #: An undo has begun, so the instance cannot be run again.
    compensated: bool
    failed: list[FailedStep]
    #: The secrets that have been erased.
    erased: list[str]
    #: Under `oneAtATime`, its `Ticket.line`, and while it has a ticket, whether its turn has come.
    line: str
    turn: Literal["awaited", "begun"] | None
    #: In an `onDelete` process, and for the undos that follow a delete, the deleted record's last values.
    snapshot: dict[str, Any]
