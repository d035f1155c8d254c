"""What is on its way to a flow: messages that someone sent, and events on users' rows."""

from __future__ import annotations

import json
from datetime import datetime
from typing import cast
from uuid import UUID

from django.db import models
from django.utils.translation import gettext_lazy as _

from flows.db import clock
from flows.db.primary import PrimaryQuerySet
from flows.models.fields import name_field
from flows.models.graphs import digest_of
from flows.models.instances import ProcessInstance
from flows.state import Notice

_LONGEST_KEY = 255
KEY_RULE = f"a whole number, or text of 1 to {_LONGEST_KEY} printable characters"


class Kind(models.TextChoices):
    """What a row is. All but the first are the engine's own, and hold a `state.Notice` as their payload."""

    #: Sent by name and key, for a wait or a trigger to take.
    SENT = "sent"
    #: An event for the wait `step` of `instance`. It stays until that wait is left.
    EVENT = "event"
    #: Something that the waits of `instance` read has been written.
    CHANGE = "change"
    #: The row `key` of the model `name` has been written, and waits of `process` read it through a foreign key.
    RELATED = "related"
    #: The trigger of `process` has yet to be tried on an event or a message.
    START = "start"
    #: The record `key` changed while an instance of the repeating `process` was live.
    REPEAT = "repeat"


def message_key(value: object) -> str | None:
    """A message's key as it is stored, or None if the value cannot be one."""
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        return None
    text = str(value)
    return text if 0 < len(text) <= _LONGEST_KEY and text.isprintable() else None


def address_of(name: str, key: str) -> str:
    """What a sent message and the waits for it have in common."""
    return digest_of(json.dumps([name, key]))


class MessageQuerySet(PrimaryQuerySet["Message"]):
    def untaken(self) -> MessageQuerySet:
        """The sent messages that have neither ended a wait nor started an instance."""
        return self.filter(kind=Kind.SENT, taken=None)


class Message(models.Model):
    """Its times are Unix times on the database's clock."""

    Kind = Kind

    kind = models.CharField(max_length=10, choices=Kind, default=Kind.SENT.value)
    name = models.CharField(_("name"), max_length=200, blank=True, default="")
    key = models.TextField(_("key"), blank=True, default="")
    #: It may be meant for a secret var, so it is never shown, and is erased once no wait can take it.
    payload = models.JSONField(null=True, editable=False)
    sent = models.FloatField()
    sent_by = models.TextField(_("sent by"), blank=True, default="")
    #: When a worker must look for whom it concerns. Without it, the row rests until a wait comes for it.
    due = models.FloatField(null=True)
    #: Set while a wait may take it.
    address = models.CharField(max_length=32, null=True)  # noqa: DJ001
    taken = models.FloatField(null=True)
    process = name_field(blank=True, default="")
    instance = models.ForeignKey(
        ProcessInstance, models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="+"
    )
    step = name_field(blank=True, default="")
    #: Digests of the sender's idempotency key, and of what was sent under it.
    idempotency_key = models.CharField(max_length=32, null=True)  # noqa: DJ001
    request = models.CharField(max_length=32, blank=True, default="")

    objects = MessageQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("message")
        verbose_name_plural = _("messages")
        default_permissions = ("view",)
        permissions = [("send_message", "Can send a message")]
        indexes = [
            models.Index(fields=["due"], condition=models.Q(due__isnull=False), name="flows_message_due"),
            models.Index(
                fields=["address", "id"], condition=models.Q(address__isnull=False), name="flows_message_address"
            ),
            models.Index(fields=["instance"], condition=models.Q(kind="event"), name="flows_message_event"),
            models.Index(fields=["key", "process"], condition=models.Q(kind="start"), name="flows_message_start"),
            models.Index(fields=["sent"], condition=models.Q(kind="sent"), name="flows_message_sent"),
            models.Index(fields=["name"], condition=models.Q(kind="sent", taken=None), name="flows_message_untaken"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["idempotency_key"],
                condition=models.Q(idempotency_key__isnull=False),
                name="flows_message_once",
            )
        ]

    def __str__(self) -> str:
        return f"{self.name or self.kind} {self.key}".strip()

    @property
    def notice(self) -> Notice:
        """The payload of one of the engine's own messages."""
        return cast(Notice, self.payload or {})

    @property
    def sent_at(self) -> datetime:
        return clock.moment(self.sent)

    @property
    def taken_at(self) -> datetime | None:
        return None if self.taken is None else clock.moment(self.taken)
