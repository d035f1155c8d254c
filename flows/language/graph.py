"""A checked, immutable process: what the language makes and the engine runs.

Every route is resolved. It is a step's name, or None where the path ends: `end`, `join`, past the last step,
or a step in a branch with no route of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import Any, Literal, Protocol

from django.db.models import Field, Model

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
class FailurePolicy:
    retry: Retry | None = None
    #: Whether `onError` is declared; its route may be None, for `end`.
    handled: bool = False
    on_error: Route = None
    #: By a BusinessError's name, or by numeric code.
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


@dataclass(frozen=True)
class Edge:
    outlet: Outlet
    target: Route
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Node:
    """A step."""

    name: str
    line: int
    next: Route = None
    #: The innermost `parallel` step in whose branch this one lies.
    fork: str | None = None
    #: None where the key is absent.
    uses: frozenset[str] | None = None
    produces: frozenset[str] | None = None

    def edges(self) -> Iterator[Edge]:
        yield Edge("next", self.next)


@dataclass(frozen=True, kw_only=True)
class End(Node):
    def edges(self) -> Iterator[Edge]:
        yield from ()


@dataclass(frozen=True, kw_only=True)
class Write(Node):
    setter: Setter


@dataclass(frozen=True, kw_only=True)
class Decision(Node):
    """`next` is its `else`."""

    condition: Condition
    then: Route

    def edges(self) -> Iterator[Edge]:
        yield Edge("then", self.then, self.condition.text)
        yield Edge("else", self.next)


@dataclass(frozen=True, kw_only=True)
class Call(Node):
    """A step whose work is done in attempts."""

    failure: FailurePolicy = field(default_factory=FailurePolicy)

    def edges(self) -> Iterator[Edge]:
        yield Edge("next", self.next)
        if self.failure.handled:
            yield Edge("onError", self.failure.on_error)
        for caught, target in self.failure.catch.items():
            yield Edge("catch", target, str(caught))


@dataclass(frozen=True, kw_only=True)
class DelegateCall(Call):
    """`delegate`, `call`, or a task with no shape."""

    delegate: str
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ExternalCall(Call):
    topic: str
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FanOut:
    model: type[Model]
    #: The rows' foreign key to the record.
    via: Field[Any, Any]


@dataclass(frozen=True, kw_only=True)
class Notify(Call):
    #: Each part gives any number of addresses.
    to: tuple[Part, ...]
    subject: Template
    body: Template
    html: Template | None = None
    attach: tuple[Literal["print", "recordPrint"], ...] = ()
    for_each: FanOut | None = None
    #: A column of the record; in a fan-out, of the row, whose model is then registered.
    outcome: Field[Any, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Compensate(Node):
    pass


@dataclass(frozen=True, kw_only=True)
class HumanTask(Node):
    """A `userTask`. It goes to the user at `assignee` if there is one, and otherwise to `group`."""

    assignee: Path | None = None
    group: str | None = None
    form: Form | None = None
    setter: Setter | None = None
    timeout: Timer | None = None
    expire: Timer | None = None
    #: Whoever completed one of these tasks may not complete this one. The rule on `approve` is already applied.
    separate_from: frozenset[str] = frozenset()

    def edges(self) -> Iterator[Edge]:
        yield Edge("next", self.next)
        if self.timeout:
            yield Edge("timeout", self.timeout.then)
        if self.expire:
            yield Edge("expire", self.expire.then)


@dataclass(frozen=True, kw_only=True)
class TimedWait(Node):
    timer: Timer


@dataclass(frozen=True, kw_only=True)
class EventWait(Node):
    event: Event
    source: Registration
    #: The source's foreign key to the record; None when the source is the record itself.
    via: Field[Any, Any] | None
    #: Its paths start at the source's row.
    when: Condition | None = None
    expire: Timer | None = None

    def edges(self) -> Iterator[Edge]:
        yield Edge("next", self.next)
        if self.expire:
            yield Edge("expire", self.expire.then)


@dataclass(frozen=True, kw_only=True)
class Fork(Node):
    """A `parallel`. `next` is taken once, when every branch has ended."""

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

    def edges(self) -> Iterator[Edge]:
        yield from self.declared


@dataclass(frozen=True, kw_only=True)
class Trigger:
    event: Event
    when: Condition | None = None
    business_key: Field[Any, Any] | None = None
    timestamp_key: bool = False
    repeat: bool = False
    #: Why a stored trigger can no longer be evaluated.
    defect: str | None = None


@dataclass(frozen=True, kw_only=True)
class AbortOn:
    #: Values of the status field; RowReferences when it is a foreign key.
    statuses: tuple[Any, ...]
    #: A step whose own `next` is None.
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
    #: Each var, with the step after which it is erased. A var that has one is a secret.
    vars: Mapping[str, str | None] = field(default_factory=dict)
    #: In the order declared; the first is where an instance starts.
    steps: Mapping[str, Node]
    #: Why a stored process cannot run at all: its model, or the status that `abortOn` reads, is gone.
    defect: str | None = None

    @property
    def first(self) -> str:
        return next(iter(self.steps))

    @property
    def secrets(self) -> list[str]:
        return [name for name, erased_after in self.vars.items() if erased_after]
