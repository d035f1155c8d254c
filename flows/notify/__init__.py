"""Mail: the messages of `notify` steps, and alerts about incidents. The engine knows it only through `connect`."""

from __future__ import annotations


def connect() -> None:
    from flows import signals
    from flows.engine.attempts import attempt
    from flows.language.graph import Notify
    from flows.notify import alerts, fanout, mail

    attempt.senders[Notify] = lambda claim, call: (fanout if call.for_each else mail).send(claim, call)
    signals.incident_opened.connect(alerts.on_incident_opened)
