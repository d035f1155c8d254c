"""Which function takes a token through each kind of step. A new kind of step needs a line here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from flows.engine.run import Run
from flows.engine.steps import calls, routing, tasks, waits, writes
from flows.language import graph
from flows.models import Token

#: A handler is called when the token arrives, and again whenever it falls due while it waits there.
HANDLERS: Mapping[type[graph.Node], Callable[[Run, Token, Any], None]] = {
    graph.Write: writes.take,
    graph.Decision: routing.decide,
    graph.Fork: routing.fork,
    graph.End: routing.end,
    graph.DelegateCall: calls.begin,
    graph.Notify: calls.begin,
    graph.ExternalCall: calls.begin,
    graph.Compensate: calls.compensate,
    graph.HumanTask: tasks.wait_for_person,
    graph.TimedWait: waits.wait_for_time,
    graph.EventWait: waits.wait_for_event,
    graph.ConditionWait: waits.wait_for_condition,
    graph.MessageWait: waits.wait_for_message,
    graph.Defective: routing.refuse,
}
