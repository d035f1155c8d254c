from django_q.brokers.orm import ORM

from tests.worker.troubles import trace


class Stuttering(ORM):
    """Delivers every message twice."""

    def enqueue(self, task):
        super().enqueue(task)
        return super().enqueue(task)


class Refusing(ORM):
    """Takes no message while the flag "broker-down" is up."""

    def enqueue(self, task):
        if trace.flag("broker-down").exists():
            trace.note("refusals")
            raise ConnectionError("The broker is down.")
        return super().enqueue(task)
