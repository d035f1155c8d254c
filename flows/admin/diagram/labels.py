"""The text and the icon on each step of the diagram."""

from __future__ import annotations

from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from flows.admin.wording import span
from flows.language import graph


def start(process: graph.Process) -> str:
    if process.trigger and process.trigger.message:
        return f"{process.trigger.event}: {process.trigger.message}"
    if process.record is None:
        return _("started by hand")
    model = process.record.model.__name__
    return f"{process.trigger.event}: {model}" if process.trigger else _("%s, by hand") % model


def order(process: graph.Process) -> str:
    """How the process's instances are ordered, if it says."""
    parts = [_("priority %s") % process.priority] if process.priority else []
    if key := process.one_at_a_time:
        name = _path(key.path) if isinstance(key, graph.FieldValue) else ".".join((key.name, *key.members))
        parts.append(_("one at a time for each %s") % name)
    return ", ".join(parts)


def summary(step: graph.Node) -> tuple[str, str]:
    """The name of the step's icon, and what the step does."""
    match step:
        case graph.Write():
            return "write", ", ".join(f"{field.name} = {_value(value)}" for field, value in step.setter.values.items())
        case graph.Decision():
            return "decide", step.condition.text
        case graph.DelegateCall():
            return "call", f"{step.delegate}()"
        case graph.ExternalCall():
            return "external", _("topic %s") % step.topic
        case graph.Notify():
            return "mail", _("mail for each %s") % step.for_each.model.__name__ if step.for_each else _("sends mail")
        case graph.Compensate():
            return "undo", _("undoes completed steps")
        case graph.HumanTask():
            return "person", _path(step.assignee) if step.assignee else step.group or ""
        case graph.TimedWait():
            return "wait", timer(step.timer)
        case graph.EventWait():
            return "wait", f"{step.event}: {step.source.model.__name__}"
        case graph.MessageWait():
            return "wait", _("message %s") % step.message
        case graph.ConditionWait():
            return "wait", _("until %s") % step.condition.text
        case graph.Fork():
            return "fork", _("in parallel")
        case graph.Defective():
            return "broken", step.reason
        case graph.End():
            return "end", _("ends this path")
    return "call", type(step).__name__


def policy(step: graph.Node) -> list[tuple[str, str]]:
    """One line of text for each of the step's failure settings and its limit, with the key that sets it."""
    failure, lines = step.failure, []
    if retry := failure.retry:
        text = ngettext("%(count)s retry, after %(every)s", "%(count)s retries, %(every)s apart", retry.count)
        lines.append(("retry", text % {"count": retry.count, "every": span(retry.every.seconds)}))
        if retry.backoff > 1:
            cap = _(", up to %s") % span(retry.max_every.seconds) if retry.max_every else ""
            lines.append(("backoff", _("backoff %gx") % retry.backoff + cap))
    if failure.time_limit:
        lines.append(("timeLimit", _("time limit %s") % span(failure.time_limit.seconds)))
    if failure.breaker:
        lines.append(("breaker", _("breaker %s") % failure.breaker))
    if limit := step.limit:
        text = _("limit %(name)s by %(key)s") if limit.key else _("limit %(name)s")
        key = _path(limit.key.path) if isinstance(limit.key, graph.FieldValue) else limit.key and limit.key.name
        lines.append(("limit", text % {"name": limit.name, "key": key}))
    if failure.undo:
        lines.append(("undo", _("undo %s") % failure.undo))
    return lines


def timer(given: graph.Timer) -> str:
    return _("after %s") % span(given.after.seconds) if given.after else _("until %s") % _path(given.until or ())


def _path(path: graph.Path) -> str:
    return ".".join(field.name for field in path)


def _value(value: Any) -> str:
    if isinstance(value, graph.Computed | graph.RowReference):
        value = value.value
    return "∅" if value is None or value == "" else str(value)
