"""The exceptions that carry a code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from errorcodes.chains import text_of
from errorcodes.codes import Code


class EngineError(Exception):
    """The root of every error that has a code. A code of 0 or None means that the raiser set none."""

    code: int = 0
    builtin_code: ClassVar[Code | None] = None
    http_status: int = 500

    def __init__(self, message: str = "", code: int | None = None) -> None:
        super().__init__(message)
        vars(self).setdefault("message", str(message))
        if given := _plain_code(code):
            self.code = given

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Validate a subclass's `code`, unless it is a property or a dataclass field, which has no value yet.
        if "code" in vars(cls) and not hasattr(cls.code, "__set_name__"):
            cls.code = _plain_code(cls.code)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _plain_code(value) if name == "code" else value)

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickle without calling `__init__`, whose signature a subclass may have changed.
        return _rebuild, (type(self), self.args, vars(self))

    @cached_property
    def message(self) -> str:
        return text_of(self)

    @cached_property
    def details(self) -> Sequence[Mapping[str, Any]]:
        """The `details` of the REST error body, as JSON objects."""
        return []


class OptimisticLockingError(EngineError):
    """Someone else changed the data first. Running the whole transaction again is safe."""

    builtin_code = Code.OPTIMISTIC_LOCKING
    http_status = 409


class PersistenceError(EngineError):
    """The database refused or failed. The message holds no SQL and no values: those are in `__cause__`."""


def _plain_code(code: object) -> int:
    if code is None:
        return 0
    if isinstance(code, bool) or not isinstance(code, int):
        raise TypeError(f"An error's code must be an integer or None, not {code!r}.")
    return int(code)


def _rebuild(cls: type[EngineError], args: tuple[Any, ...], state: dict[str, Any]) -> EngineError:
    error = cls.__new__(cls, *args)
    vars(error).update(state)
    return error
