"""A number for every engine error, so that a client acts on a code and never on a message."""

from errorcodes.assignment import assign_codes, coded
from errorcodes.codes import Code
from errorcodes.conf import can_occur
from errorcodes.entries import GlossaryEntry, describe, glossary, is_retryable, register
from errorcodes.exceptions import EngineError, OptimisticLockingError, PersistenceError
from errorcodes.providers import ExceptionCodeProvider, is_conflict
from errorcodes.retrying import retry_when_safe

__all__ = [
    "Code",
    "EngineError",
    "ExceptionCodeProvider",
    "GlossaryEntry",
    "OptimisticLockingError",
    "PersistenceError",
    "assign_codes",
    "can_occur",
    "coded",
    "describe",
    "glossary",
    "is_conflict",
    "is_retryable",
    "register",
    "retry_when_safe",
]
