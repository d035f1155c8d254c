"""The delegate that is running in this context."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any, NamedTuple

from django.db.models import Model

from flows.db.uncommitted import Uncommitted
from flows.engine.calls.claims import Claim
from flows.exceptions import InvalidInput

#: By the `id()` of a running atomic delegate's record, the thread that its transaction is on.
_threads: dict[int, int] = {}


class Abort(NamedTuple):
    reason: str
    #: Whether `abortOn`'s own step follows. After a delete it does not.
    runs_then: bool = False
    #: For a cancel by hand: who did it, and whether the completed calls are undone.
    actor: str = ""
    undo: bool | None = None
    #: After a delete, a snapshot of the record, for the undos.
    last_values: dict[str, Any] | None = None


@dataclass
class CurrentCall:
    claim: Claim
    is_atomic: bool
    #: The aborts that it has brought on its own instance. They are carried out after its report.
    aborts: list[tuple[Uncommitted, Abort]] = field(default_factory=list)


def check_thread(record: Model) -> None:
    """Refuse to write an atomic delegate's record from another thread, whose write no failure would undo."""
    if _threads.get(id(record), get_ident()) != get_ident():
        raise InvalidInput(
            "The step's record cannot be written from another thread, or under asyncio.run(): that is outside the"
            " step's transaction. Write it from the delegate itself, which may be an `async def`."
        )


current_call: ContextVar[CurrentCall | None] = ContextVar("current_call", default=None)


@contextmanager
def running(call: CurrentCall, record: Model | None) -> Iterator[None]:
    reset = current_call.set(call)
    if call.is_atomic and record is not None:
        _threads[id(record)] = get_ident()
    try:
        yield
    finally:
        _threads.pop(id(record), None)
        current_call.reset(reset)
