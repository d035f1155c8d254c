"""Time limits for gates. A batch keeps many records locked, so a gate that is slow there is run again by itself."""

from __future__ import annotations

import time
from collections.abc import Hashable

from django.db.models import Model

from flows.engine.calls import timeouts
from flows.exceptions import TimeLimitExceeded
from flows.records.rows import RowLocked
from flows.registry import Gate

_IN_A_BATCH = 0.5
_BY_ITSELF = 10.0
#: A gate that has been slow for this many records is not tried in a batch for any other.
_MOST_RECORDS = 3

#: By gate, the records for which it was slow. Only whole entries are replaced, so threads may share it.
_slow: dict[Gate, frozenset[Hashable]] = {}


class SlowGate(TimeLimitExceeded):
    """Given to a batch's `recover` when its thread was abandoned in a gate. The step has not failed yet."""


def run_briefly(recover: timeouts.Recover | None, gate: Gate, row: Model) -> None:
    """Raises RowLocked for a slow gate, which defers the step until a patient batch takes it."""
    if timeouts.current_watch() is None:
        run_patiently(gate, row)
        return
    records = _slow.get(gate, frozenset())
    if len(records) >= _MOST_RECORDS or row.pk in records:
        raise RowLocked

    def after_abandoning(error: TimeLimitExceeded) -> None:
        _slow[gate] = records | {row.pk}
        if recover:
            recover(SlowGate())

    try:
        with timeouts.time_limit(_IN_A_BATCH, after_abandoning):
            gate(row)
    except TimeLimitExceeded:
        _slow[gate] = records | {row.pk}
        raise RowLocked from None


def run_patiently(gate: Gate, row: Model) -> None:
    began = time.monotonic()
    try:
        with timeouts.time_limit(_BY_ITSELF):
            gate(row)
    finally:
        if time.monotonic() - began < _IN_A_BATCH / 2:
            _slow.pop(gate, None)
