"""Where the sweep's longer chores have got to."""

from __future__ import annotations

from django.db import models

from flows.db.primary import PrimaryQuerySet


class Cursor(models.Model):
    """A chore that runs out of time goes on from here in the next sweep, whichever worker runs that."""

    chore = models.CharField(max_length=50, primary_key=True)
    #: The id of the last row done.
    after = models.BigIntegerField(default=0)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.chore} after {self.after}"
