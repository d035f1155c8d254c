"""The glossary: the one source for the API, the command and the docs."""

from dataclasses import dataclass

from errorcodes import conf
from errorcodes.codes import BUILTIN_CODES, CONFLICT_CODES, Code, is_reserved, range_of


@dataclass(frozen=True, kw_only=True)
class GlossaryEntry:
    code: int
    name: str
    description: str
    retryable: bool = False

    @property
    def range(self) -> str:
        return range_of(self.code)


_MEANINGS = {
    Code.FALLBACK: "No other code applies.",
    Code.OPTIMISTIC_LOCKING: "Another transaction changed the same data first, or the database asked for a retry.",
    Code.TIME_LIMIT: "An attempt ran past its time limit.",
    Code.WORKER_LOST: "The worker died or stopped answering during an attempt.",
    Code.CLAIM_LOST: "The work is no longer held by whoever reported on it, so the report was dropped.",
    Code.STEP_LIMIT: "An instance took more steps than its limit allows, usually in a loop.",
    Code.MISSING_CODE: "A published definition needs a delegate, model or field that the code no longer has.",
    Code.MISSING_ROW: "A row that a process needs is not in the database.",
    Code.BUSINESS_ERROR: "A step gave a named answer, such as a declined card, instead of a result.",
    Code.GATE_REFUSED: "A gate refused a change of status.",
    Code.TRANSITION_REFUSED: "The model's lifecycle does not allow that change of status.",
    Code.WRONG_STATE: "The operation does not apply in the present state, such as cancelling what has ended.",
    Code.DELETE_REFUSED: "A record cannot be deleted while a process needs it.",
    Code.NOT_PERMITTED: "The user may not do this.",
    Code.NOT_FOUND: "What the operation names does not exist.",
    Code.INVALID_INPUT: "A value given to the operation is not acceptable.",
    Code.INVALID_DEFINITION: "A definition was refused. The details list its problems.",
    Code.DEADLOCK: "Transactions were waiting for each other's locks, or SQLite's one write lock was taken.",
    Code.FOREIGN_KEY: "A write refers to a missing row, or a delete would remove a row that others refer to.",
    Code.COLUMN_TOO_SMALL: "A text is too long, or a number too large, for its column.",
}
_entries = {
    int(code): GlossaryEntry(
        code=int(code), name=code.name, description=_MEANINGS[code], retryable=code in CONFLICT_CODES
    )
    for code in Code
}


def register(code: int, name: str, description: str = "", retryable: bool = False) -> int:
    """Add a custom code to the glossary, and return it. `retryable` says that repeating the operation is safe."""
    if isinstance(code, bool) or not isinstance(code, int):
        raise TypeError(f"A code must be an integer, not {code!r}.")
    if code in BUILTIN_CODES or (is_reserved(code) and conf.builtin_provider_is_on()):
        raise ValueError(f"Code {code} is reserved. Custom codes run from 20000 to 39999.")
    if not name:
        raise ValueError(f"Code {code} needs a name.")
    entry = GlossaryEntry(code=int(code), name=name, description=description, retryable=retryable)
    if (existing := _entries.setdefault(entry.code, entry)) != entry:
        raise ValueError(f"Code {code} is already registered differently, as {existing.name}.")
    return entry.code


def describe(code: int | None) -> GlossaryEntry | None:
    return None if code is None else _entries.get(code)


def glossary() -> list[GlossaryEntry]:
    """Every built-in and registered code, in numeric order."""
    return [_entries[code] for code in sorted(_entries)]


def is_retryable(code: int | None) -> bool:
    entry = describe(code)
    return entry is not None and entry.retryable
