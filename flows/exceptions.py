"""The engine's faults and refusals, and what a delegate may raise. Each class names its built-in code."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

from errorcodes import Code, EngineError, is_conflict


class BusinessError(EngineError):
    """An answer rather than a fault. It is never retried, and goes to the step's `catch` for its name."""

    builtin_code = Code.BUSINESS_ERROR

    def __init__(self, name: str, message: str = "") -> None:
        super().__init__(message or name)
        self.name = name


class PermanentError(EngineError):
    """A failure that trying again cannot mend: the step's remaining attempts are skipped."""


class RetryAfter(EngineError):
    """Call again after this wait, as a timedelta or in seconds. For a day on one visit, that spends no attempt."""

    def __init__(self, delay: timedelta | float, message: str = "", code: int | None = None) -> None:
        self.delay = max(delay if isinstance(delay, timedelta) else timedelta(seconds=delay), timedelta(0))
        super().__init__(message or f"Asked to try again in {self.delay.total_seconds():g} s.", code)


class TimeLimitExceeded(EngineError):
    builtin_code = Code.TIME_LIMIT


class WorkerLost(EngineError):
    builtin_code = Code.WORKER_LOST


class StepLimitExceeded(EngineError):
    builtin_code = Code.STEP_LIMIT


class MissingCode(EngineError):
    """A published definition needs a delegate, model or field that the code no longer has."""

    builtin_code = Code.MISSING_CODE


class MissingRow(EngineError):
    """A definition names a related row or a group that is not in the database."""

    builtin_code = Code.MISSING_ROW


class Conflict(EngineError):
    """A refusal that follows from the state of things, and not from the request itself."""

    http_status = 409


def is_refusal(error: BaseException) -> bool:
    """Whether the state of things, or a gate, said no. Whoever asked is told, and no incident is opened."""
    return isinstance(error, EngineError) and (
        isinstance(error, Conflict) or "_is_refusal" in vars(error) or is_conflict(error)
    )


def mark_as_refusal(error: EngineError) -> None:
    """Have a gate's own error treated as a Conflict. It keeps its class and its code."""
    vars(error).update(_is_refusal=True, http_status=Conflict.http_status)


class ClaimLost(Conflict):
    builtin_code = Code.CLAIM_LOST


class GateRefused(Conflict):
    builtin_code = Code.GATE_REFUSED


class TransitionRefused(Conflict):
    builtin_code = Code.TRANSITION_REFUSED


class WrongState(Conflict):
    builtin_code = Code.WRONG_STATE


class DeleteRefused(Conflict):
    builtin_code = Code.DELETE_REFUSED


class NotPermitted(EngineError):
    builtin_code = Code.NOT_PERMITTED
    http_status = 403


class NotFound(EngineError):
    builtin_code = Code.NOT_FOUND
    http_status = 404


class InvalidInput(EngineError):
    builtin_code = Code.INVALID_INPUT
    http_status = 400


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One thing wrong with a definition. `message` stands alone: it names the place, the reason and the fix."""

    line: int
    column: int
    message: str
    process: str | None = None
    step: str | None = None
    key: str | None = None

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.message}"


class DefinitionError(EngineError):
    """A definition was refused. `problems` holds every reason."""

    builtin_code = Code.INVALID_DEFINITION
    http_status = 400

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(problems, key=lambda problem: (problem.line, problem.column))
        super().__init__("\n".join(map(str, self.problems)))

    @property
    def details(self) -> list[dict[str, Any]]:
        return [asdict(problem) for problem in self.problems]
