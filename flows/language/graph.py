"""A checked, immutable process: what the language makes and the engine runs.

Every route is resolved. It is a step's name, or None where the path ends: `end`, `join`, past the last step,
or a step in a branch with no route of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from django.db.models import Field, Model

from flows.language import maximums
from flows.language.durations import Duration
from flows.registry import Registration

Route = str | None
#: The foreign keys to follow, then the field to read or write.
Path = tuple["Field[Any, Any]", ...]


class Event(StrEnum):
    CREATE = "onCreate"
    UPDATE = "onUpdate"
    TRANSITION = "onTransition"
    DELETE = "onDelete"
    NOTIFY_FAILED = "onNotifyFailed"
    MESSAGE = "onMessage"


class Scope(Protocol):
    """What a condition can see."""

    @property
    def vars(self) -> Mapping[str, Any]: ...

    @property
    def action(self) -> str | None: ...

    def read(self, path: Path) -> Any:
        """The last field's value (a foreign key's is the key itself), or None past an unset relation."""


@dataclass(frozen=True, kw_only=True)
class Condition:
    text: str
    holds: Callable[[Scope], bool]
    #: The fields that it reads.
    paths: tuple[Path, ...] = ()


class Computed(Enum):
    """A setter's value that is known only when the step runs."""

    NOW = "{now}"
    ERROR = "{error}"
    ERROR_CODE = "{errorCode}"


@dataclass(frozen=True)
class RowReference:
    """A related row, to be found by primary key, or else by its `name` in any letter case."""

    value: Any


@dataclass(frozen=True, kw_only=True)
class Setter:
    """One write to one row: the record, or the row that `hop` leads to."""

    hop: Field[Any, Any] | None
    target: Registration
    #: Each value is a Computed, a RowReference, or ready for its field. Clearing is None, or "" for text.
    values: Mapping[Field[Any, Any], Any]


@dataclass(frozen=True, kw_only=True)
class FieldValue:
    path: Path
    #: In a fan-out, the path starts at the record and not at the row.
    of_record: bool = False


@dataclass(frozen=True)
class VarValue:
    name: str
    #: The keys and list positions to follow inside the var.
    members: tuple[str, ...] = ()

    def read(self, held: Mapping[str, Any]) -> Any:
        """The value among the vars that are `held`, or None if any part of the way is missing."""
        value = held.get(self.name)
        for member in self.members:
            if isinstance(value, list):
                value = {str(position): item for position, item in enumerate(value)}
            value = value.get(member) if isinstance(value, dict) else None
        return value

    @classmethod
    def among(cls, declared: Collection[str], text: str) -> VarValue | None:
        """What `text` reads, if it starts with a declared var. A var's own name may hold dots."""
        parts = text.split(".")
        most = min(len(parts), maximums.NAME_LENGTH)
        names = ((".".join(parts[:length]), parts[length:]) for length in range(most, 0, -1))
        return next((cls(name, tuple(members)) for name, members in names if name in declared), None)


@dataclass(frozen=True)
class SettingValue:
    name: str


class Link(Enum):
    RECORD = "recordUrl"
    INBOX = "inboxUrl"
    APP = "appUrl"


#: Literal text, or something to fill in.
Part = str | FieldValue | VarValue | SettingValue | Link
Template = tuple[Part, ...]


@dataclass(frozen=True, kw_only=True)
class Retry:
    count: int
    every: Duration
    backoff: float = 1
    max_every: Duration | None = None
    jitter: float = 0


@dataclass(frozen=True, kw_only=True)
class Limit:
    #: Its name in FLOWS["LIMITS"].
    name: str
    #: Each value of this has an allowance of its own.
    key: FieldValue | VarValue | None = None


@dataclass(frozen=True, kw_only=True)
class FailurePolicy:
    retry: Retry | None = None
    #: Whether `onError` is declared. `on_error` alone cannot say, since it is None for `end`.
    handled: bool = False
    on_error: Route = None
    #: The route for each caught error, by a BusinessError's name or by numeric code.
    catch: Mapping[str | int, Route] = field(default_factory=dict)
    time_limit: Duration | None = None
    breaker: str | None = None
    undo: str | None = None


@dataclass(frozen=True, kw_only=True)
class Timer:
    """Fires `after` a duration or at the date that `until` reads; exactly one of the two is set."""

    after: Duration | None = None
    until: Path | None = None
    then: Route = None


@dataclass(frozen=True, kw_only=True)
class Form:
    name: str
    #: What is shown, by the name that the definition gives it.
    fields: Mapping[str, Path]
    #: The record's own columns that the person may change.
    editable: tuple[Field[Any, Any], ...]
    actions: tuple[str, ...]


Outlet = Literal["next", "then", "else", "branch", "onError", "catch", "timeout", "expire"]
#: The edges that begin a new path while the token stays where it is.
_SIDE_OUTLETS = ("branch", "timeout")


@dataclass(frozen=True)
class Edge:
    """A route out of a step. `outlet` says which of the step's exits it is."""

    outlet: Outlet
    target: Route
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Node:
    """A step. Code that is not about one kind of step reads the traits here, and never tests a step's class."""

    #: An operator may go on as if it were done. False where no single route follows.
    is_skippable: ClassVar[bool] = True
    #: Its own work is done in attempts, under its `failure` policy.
    is_call: ClassVar[bool] = False
    #: It makes other steps' `undo` calls.
    makes_undo_calls: ClassVar[bool] = False
    #: Its attempts are made by a worker outside the engine.
    is_external: ClassVar[bool] = False
    #: A token that waits here has an open UserTask.
    opens_task: ClassVar[bool] = False
    #: A token that waits here only waits for its branches.
    is_join: ClassVar[bool] = False
    #: A timer that reads a date fires as that day begins. Otherwise the date is the last valid day.
    fires_as_date_begins: ClassVar[bool] = False
    #: A token that waits here must look again when a var or `action` changes.
    watches_vars: ClassVar[bool] = False

    name: str
    line: int
    next: Route = None
    #: The innermost `parallel` step in whose branch this one lies.
    fork: str | None = None
    #: The vars that it may read, and may set. None where the definition does not say.
    uses: frozenset[str] | None = None
    produces: frozenset[str] | None = None
    #: What its calls, and their undos, count against.
    limit: Limit | None = None
    #: What happens when its attempts fail. Empty unless it is a call.
    failure: FailurePolicy = field(default_factory=FailurePolicy)

    def edges(self) -> Iterator[Edge]:
        """Yield every route out of the step."""
        yield Edge("next", self.next)

    @property
    def adds_tokens(self) -> bool:
        """Whether it can give its instance a second token, as any `branch` or `timeout` edge does."""
        return any(edge.outlet in _SIDE_OUTLETS for edge in self.edges())

    @property
    def branch_names(self) -> frozenset[str]:
        return frozenset(edge.target for edge in self.edges() if edge.outlet == "branch" and edge.target)

    @property
    def timers(self) -> tuple[Timer, ...]:
        return ()

    @property
    def watched(self) -> tuple[Path, ...]:
        """The fields that a token waiting here must read again whenever they are written."""
        return tuple(timer.until for timer in self.timers if timer.until)

    @property
    def keeps_events(self) -> bool:
        """Whether an event on a row that comes before a token does is kept for it."""
        return False

    @property
    def receives_events(self) -> bool:
        """Whether events are stored for it, be it only while a token waits here."""
        return self.keeps_events

    @property
    def written_fields(self) -> tuple[Field[Any, Any], ...]:
        """The columns of users' rows that the definition has it write."""
        return ()

    @property
    def defect(self) -> str | None:
        """Why it can no longer be run, if it cannot."""
        return None


@dataclass(frozen=True, kw_only=True)
class End(Node):
    def edges(self) -> Iterator[Edge]:
        yield from ()


@dataclass(frozen=True, kw_only=True)
class Write(Node):
    """A step that only runs a setter."""

    setter: Setter

    @property
    def written_fields(self) -> tuple[Field[Any, Any], ...]:
        return tuple(self.setter.values)


@dataclass(frozen=True, kw_only=True)
class Decision(Node):
    """Takes `then` if its condition holds, and otherwise `next`."""

    is_skippable = False

    condition: Condition
    then: Route

    def edges(self) -> Iterator[Edge]:
        yield Edge("then", self.then, self.condition.text)
        yield Edge("else", self.next)


@dataclass(frozen=True, kw_only=True)
class Call(Node):
    """A step whose work is done in attempts."""

    is_call = True

    #: The topic on which external workers fetch it; blank if the engine makes the call.
    topic: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def outcome_column(self) -> Field[Any, Any] | None:
        """The record's column in which each attempt's outcome is written."""
        return None

    @property
    def failure_event(self) -> Event | None:
        """The event that its last failure raises on the record."""
        return None

    @property
    def is_limited_by_row(self) -> bool:
        """Whether the time limit applies to each row that it goes through, and not to the whole attempt."""
        return False

    def edges(self) -> Iterator[Edge]:
        yield Edge("next", self.next)
        if self.failure.handled:
            yield Edge("onError", self.failure.on_error)
        for caught, target in self.failure.catch.items():
            yield Edge("catch", target, str(caught))


@dataclass(frozen=True, kw_only=True)
class DelegateCall(Call):
    """Calls a delegate: a step with `delegate` or `call`, or a service task that says nothing else to do."""

    delegate: str


@dataclass(frozen=True, kw_only=True)
class ExternalCall(Call):
    """A call that an external worker fetches by its `topic`."""

    is_external = True


@dataclass(frozen=True, kw_only=True)
class FanOut:
    model: type[Model]
    #: The rows' foreign key to the record.
    via: Field[Any, Any]


@dataclass(frozen=True, kw_only=True)
class Notify(Call):
    """Sends mail: once, or with `for_each` once for each related row."""

    #: The recipients. Each part gives any number of addresses.
    to: tuple[Part, ...]
    subject: Template
    body: Template
    html: Template | None = None
    attach: tuple[Literal["print", "recordPrint"], ...] = ()
    for_each: FanOut | None = None
    #: The column that gets the outcome: on the record, or in a fan-out on each row, whose model must be registered.
    outcome: Field[Any, Any] | None = None

    @property
    def written_fields(self) -> tuple[Field[Any, Any], ...]:
        return (self.outcome,) if self.outcome else ()

    @property
    def outcome_column(self) -> Field[Any, Any] | None:
        return None if self.for_each else self.outcome

    @property
    def failure_event(self) -> Event | None:
        return None if self.for_each else Event.NOTIFY_FAILED

    @property
    def is_limited_by_row(self) -> bool:
        return self.for_each is not None


@dataclass(frozen=True, kw_only=True)
class Compensate(Node):
    """Calls the `undo` of each completed call, latest first."""

    makes_undo_calls = True


#: Where a cancelled instance makes its undos when no `compensate` step does. No declared step can have this name.
UNDO_STEP = "(undo)"
UNDO_NODE = Compensate(name=UNDO_STEP, line=1)


@dataclass(frozen=True, kw_only=True)
class HumanTask(Node):
    """A `userTask`. It goes to the user at `assignee` if there is one, and otherwise to `group`."""

    opens_task = True

    assignee: Path | None = None
    group: str | None = None
    form: Form | None = None
    setter: Setter | None = None
    timeout: Timer | None = None
    expire: Timer | None = None
    #: Whoever completed one of these tasks may not complete this one. The rule on `approve` is already applied.
    separate_from: frozenset[str] = frozenset()

    @property
    def timers(self) -> tuple[Timer, ...]:
        return tuple(timer for timer in (self.expire, self.timeout) if timer)

    @property
    def written_fields(self) -> tuple[Field[Any, Any], ...]:
        return tuple(self.setter.values) if self.setter else ()

    def edges(self) -> Iterator[Edge]:
        yield Edge("next", self.next)
        if self.timeout:
            yield Edge("timeout", self.timeout.then)
        if self.expire:
            yield Edge("expire", self.expire.then)


@dataclass(frozen=True, kw_only=True)
class TimedWait(Node):
    fires_as_date_begins = True

    timer: Timer

    @property
    def timers(self) -> tuple[Timer, ...]:
        return (self.timer,)


@dataclass(frozen=True, kw_only=True)
class Wait(Node):
    """A wait for something other than a time, which gives up at `expire`."""

    expire: Timer | None = None

    @property
    def timers(self) -> tuple[Timer, ...]:
        return (self.expire,) if self.expire else ()

    def edges(self) -> Iterator[Edge]:
        yield Edge("next", self.next)
        if self.expire:
            yield Edge("expire", self.expire.then)


@dataclass(frozen=True, kw_only=True)
class EventWait(Wait):
    event: Event
    source: Registration
    #: The source's foreign key to the record; None when the source is the record itself.
    via: Field[Any, Any] | None
    #: Its paths start at the source's row.
    when: Condition | None = None

    @property
    def keeps_events(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class ConditionWait(Wait):
    watches_vars = True

    condition: Condition

    @property
    def watched(self) -> tuple[Path, ...]:
        return self.condition.paths

    @property
    def receives_events(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class MessageWait(Wait):
    watches_vars = True

    message: str
    #: Where the message's key is read. None stands for the instance's business key.
    key: FieldValue | VarValue | None = None
    #: The var that gets the payload.
    into: str | None = None

    @property
    def watched(self) -> tuple[Path, ...]:
        return (self.key.path,) if isinstance(self.key, FieldValue) else ()


@dataclass(frozen=True, kw_only=True)
class Fork(Node):
    """A `parallel`. `next` is taken once, when every branch has ended."""

    is_skippable = False
    is_join = True

    branches: tuple[str, ...]

    def edges(self) -> Iterator[Edge]:
        for branch in self.branches:
            yield Edge("branch", branch)
        yield Edge("next", self.next)


@dataclass(frozen=True, kw_only=True)
class Defective(Node):
    """A step of a stored definition that needs something the code no longer has. Reaching it is an incident."""

    reason: str
    #: The routes that it declares, so that it can still be drawn.
    declared: tuple[Edge, ...] = ()
    #: For a wait, the key that says what ends it.
    ending: str = ""

    def edges(self) -> Iterator[Edge]:
        yield from self.declared

    @property
    def adds_tokens(self) -> bool:
        """True, because it may have added some while it could still be run."""
        return True

    @property
    def keeps_events(self) -> bool:
        return self.ending in Event.__members__.values()

    @property
    def defect(self) -> str:
        return self.reason


Kind = TypeVar("Kind", bound=Node)


@dataclass(frozen=True, kw_only=True)
class Trigger:
    event: Event
    when: Condition | None = None
    business_key: Field[Any, Any] | None = None
    timestamp_key: bool = False
    repeat: bool = False
    #: With `onMessage`, the message's name, and the var that gets its payload.
    message: str = ""
    into: str | None = None
    #: Why a stored trigger can no longer be evaluated.
    defect: str | None = None


@dataclass(frozen=True, kw_only=True)
class AbortOn:
    #: Values of the status field; RowReferences when it is a foreign key.
    statuses: tuple[Any, ...]
    #: The step to run after the abort. Its own `next` is None.
    then: Route = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Process:
    name: str
    description: str = ""
    #: A definition file that holds this process and its forms alone.
    source: str
    record: Registration | None = None
    trigger: Trigger | None = None
    abort_on: AbortOn | None = None
    refuses_delete: bool = False
    priority: int = 0
    #: Instances that start with the same value here run one after another.
    one_at_a_time: FieldValue | VarValue | None = None
    #: Each var, with the step after which it is erased. A var that has one is a secret.
    vars: Mapping[str, str | None] = field(default_factory=dict)
    #: In the order declared; the first is where an instance starts.
    steps: Mapping[str, Node]
    #: Why a stored process cannot run at all: its model, or the status that `abortOn` reads, is gone.
    defect: str | None = None

    @property
    def first(self) -> str:
        return next(iter(self.steps))

    def steps_of(self, kind: type[Kind]) -> dict[str, Kind]:
        """The steps of one kind, by name, for the code that is about that kind."""
        found = self._by_kind.get(kind)
        if found is None:
            found = self._by_kind[kind] = {name: step for name, step in self.steps.items() if isinstance(step, kind)}
        return found

    @cached_property
    def _by_kind(self) -> dict[type[Node], dict[str, Any]]:
        return {}

    @cached_property
    def has_several_tokens(self) -> bool:
        """Whether an instance can have more than one. If not, a batch need not look for others."""
        return any(step.adds_tokens for step in self.steps.values())

    @cached_property
    def has_undos(self) -> bool:
        return any(step.failure.undo for step in self.steps.values())

    @property
    def start_defect(self) -> str | None:
        """Why this code cannot tell whether to start it, if it cannot."""
        return self.defect or (self.trigger.defect if self.trigger else None)

    @cached_property
    def is_readable(self) -> bool:
        """Whether this code can tell all that its instances wait for."""
        return not (self.defect or self.steps_of(Defective))

    @cached_property
    def receives_events(self) -> bool:
        """Whether an instance can have events stored for it. If not, a batch need not look for them."""
        return any(step.receives_events for step in self.steps.values())

    @cached_property
    def watched(self) -> frozenset[Path]:
        """The fields that any of its waits and timers must read again whenever they are written."""
        return frozenset(path for step in self.steps.values() for path in step.watched)

    @property
    def secrets(self) -> list[str]:
        return [name for name, erased_after in self.vars.items() if erased_after]
