"""What a flow costs by the kind of its steps, on shapes that the races do not have."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import flows
from benchmarks.features.bench import Bench, milliseconds, show
from flows.models import ProcessInstance
from flows.testing import advance
from tests.support import publish

_FLOWS = 2000
_SENT = "sent: setField: status, value: sent"
_SHAPES = {
    "a call that does nothing": ["noop:"],
    "a call behind a breaker": ["call: delegate: noop, breaker: partner"],
    "a call with `step.update()`": ["update:"],
    "a call with `step.update(status=)`": ["issue:"],
    "a call with `step.record.save()`": ["save:"],
    "a call that fails and takes its `onError`": ["fail: delegate: fail, onError: sent", _SENT],
    "two calls in parallel": ["both parallel: branches: [a, b], next: end", "a: delegate: noop", "b: delegate: noop"],
    "a mail, kept in memory": ["tell: notify: {to: accounts@acme.example, subject: Hello, body: Hello}"],
    "a timer": ["rest wait: after: PT1S", _SENT],
    "50 setters": [f"s{n}: setField: note, value: v{n}" for n in range(50)],
}


def update(step: Any) -> None:
    step.update(reference="R")


def issue(step: Any) -> None:
    step.update(status="issued")


def save(step: Any) -> None:
    step.record.reference = "R"
    step.record.save()


def fail(step: Any) -> None:
    raise flows.PermanentError("The partner refused.")


def shapes(bench: Bench) -> None:
    for function in (update, issue, save, fail):
        flows.delegate(function)
    for what, steps in _SHAPES.items():
        publish(*steps)
        bench.start(_FLOWS)
        show(f"a flow of {what}", milliseconds(lambda: advance(timedelta(seconds=2))) / _FLOWS)
        assert not ProcessInstance.objects.live().exists()
