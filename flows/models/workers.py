"""What workers tell each other and the site."""

from __future__ import annotations

from django.db import models

from flows.db import clock
from flows.db.primary import PrimaryQuerySet, execute, read


class Beat(models.IntegerChoices):
    #: Any worker was seen.
    WORKER = 1
    #: A sweep began.
    SWEEP = 2
    #: A message was queued to wake a worker. It is cleared when one wakes.
    WAKEUP = 3
    #: A worker saw that its django-q2 cluster is wedged.
    WEDGE = 4
    #: Slots in allowances were handed out. Whoever does that holds this row's lock.
    GRANT = 10


class Heartbeat(models.Model):
    """When something last happened, as a Unix time on the database's clock. Its id is a `Beat`."""

    at = models.FloatField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(clock.moment(self.at))

    @staticmethod
    def beat(what: Beat, *, unless_within: float = 0) -> bool:
        """Note that it happens now, unless it did in the last so many seconds. Of several who ask, one gets True."""
        now, last = clock.now(), "SELECT 1 FROM flows_heartbeat WHERE id = %s AND at > %s"
        if unless_within and read(last, [what.value, now - unless_within]):
            return False
        noting = (
            "INSERT INTO flows_heartbeat (id, at) VALUES (%s, %s)"
            " ON CONFLICT (id) DO UPDATE SET at = excluded.at WHERE flows_heartbeat.at <= %s"
        )
        return bool(execute(noting, [what.value, now, now - unless_within]))

    @staticmethod
    def clear(what: Beat) -> None:
        execute("DELETE FROM flows_heartbeat WHERE id = %s", [what.value])
