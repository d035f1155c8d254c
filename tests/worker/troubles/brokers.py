from django_q.brokers.orm import ORM


class Stuttering(ORM):
    """Delivers every message twice."""

    def enqueue(self, task):
        super().enqueue(task)
        return super().enqueue(task)
