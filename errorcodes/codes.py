"""The built-in codes and the ranges. Clients depend on these numbers, so none ever changes or is reused."""

from enum import IntEnum


class Code(IntEnum):
    FALLBACK = 0

    OPTIMISTIC_LOCKING = 1
    TIME_LIMIT = 2
    WORKER_LOST = 3
    CLAIM_LOST = 4
    STEP_LIMIT = 5
    MISSING_CODE = 6
    MISSING_ROW = 7
    BUSINESS_ERROR = 8
    GATE_REFUSED = 9
    TRANSITION_REFUSED = 10
    WRONG_STATE = 11
    DELETE_REFUSED = 12
    NOT_PERMITTED = 13
    NOT_FOUND = 14
    INVALID_INPUT = 15
    INVALID_DEFINITION = 16

    DEADLOCK = 10000
    FOREIGN_KEY = 10001
    COLUMN_TOO_SMALL = 10002


BUILTIN_CODES = frozenset(Code)
CONFLICT_CODES = frozenset({Code.OPTIMISTIC_LOCKING, Code.DEADLOCK})

RANGES = {
    "fallback": range(1),
    "engine": range(1, 10000),
    "persistence": range(10000, 20000),
    "custom": range(20000, 40000),
}
UNASSIGNED_RANGE = "reserved"


def range_of(code: int) -> str:
    return next((name for name, span in RANGES.items() if span.start <= code < span.stop), UNASSIGNED_RANGE)


def is_reserved(code: int) -> bool:
    """Whether users are kept from giving this code while the built-in provider is on."""
    return range_of(code) not in ("fallback", "custom")
