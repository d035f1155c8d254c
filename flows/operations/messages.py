"""Sends messages, and finds and prunes those that nothing has taken."""

from __future__ import annotations

import json
import logging
import time
from collections import Counter
from typing import Any, NamedTuple

from django.db.models import Count, Min

from errorcodes import assign_codes
from flows import conf, signals
from flows.db import bulk, clock
from flows.db.primary import atomic
from flows.engine import variables
from flows.engine.events.dispatching import dispatch_message
from flows.exceptions import InvalidInput, WrongState
from flows.models import Message
from flows.models.fields import NAME_LENGTH
from flows.models.graphs import digest_of
from flows.models.messages import KEY_RULE, MessageQuerySet, address_of, message_key
from flows.operations.base import actor_of
from flows.operations.starting import checked_key

logger = logging.getLogger("flows")

_CHUNK = 1000


class Untaken(NamedTuple):
    name: str
    total: int
    #: When the oldest was sent, as a Unix time.
    oldest: float


@assign_codes()
def send(name: str, key: Any, payload: Any = None, idempotency_key: str | None = None, *, by: Any = None) -> Message:
    """Store a message in the caller's transaction, and start the processes that it triggers.

    A caller who repeats an `idempotency_key` gets the message that it sent the first time.
    """
    if not isinstance(name, str) or not 0 < len(name) <= NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise InvalidInput(f"A message's name must be 1 to {NAME_LENGTH} printable characters, with no space around.")
    if (text := message_key(key)) is None:
        raise InvalidInput(f"A message's key must be {KEY_RULE}.")
    now, actor = clock.now(), actor_of(by)
    columns = {"name": name, "key": text, "payload": variables.checked_payload(payload), "sent_by": actor}
    columns |= {"address": address_of(name, text), "sent": now, "due": now}
    with atomic():
        if idempotency_key is None:
            message = Message.objects.create(**columns)
        else:
            scope = [actor, name, checked_key("idempotency key", idempotency_key)]
            # The idempotency key is part of the digest, so that a secret in the payload cannot be guessed from it.
            columns["request"] = digest_of(json.dumps([scope, text, columns["payload"]], sort_keys=True))
            # A repeat waits on the unique index until the first commits.
            message, is_new = Message.objects.get_or_create(columns, idempotency_key=digest_of(json.dumps(scope)))
            if message.request != columns["request"]:
                raise WrongState("This idempotency key has been used for a message with another key or payload.")
            if not is_new:
                return message
        dispatch_message(message)
        signals.work_due.send(Message, at=now)
    return message


def untaken(*, name: str | None = None, key: str | None = None) -> MessageQuerySet:
    """The messages that nothing has taken, optionally only those with this name or key."""
    given = {field: value for field, value in (("name", name), ("key", key)) if value}
    found = Message.objects.untaken().defer("payload")
    return found.filter(**given) if all(value.isprintable() for value in given.values()) else found.none()


def untaken_by_name() -> list[Untaken]:
    totals = Message.objects.untaken().values_list("name").annotate(total=Count("*"), oldest=Min("sent"))
    return sorted(Untaken(*row) for row in totals)


def oldest_undelivered() -> float:
    """The age in seconds of the oldest message or event that workers have yet to finish with, or 0."""
    sent = Message.objects.filter(due__isnull=False).aggregate(sent=Min("sent"))["sent"]
    return 0.0 if sent is None else max(clock.now() - sent, 0.0)


@assign_codes()
def prune(*, for_seconds: float = float("inf")) -> int:
    """Delete the messages that were sent longer ago than FLOWS["MESSAGE_KEEP"], and return how many."""
    keep = conf.setting("MESSAGE_KEEP")
    if keep is None:
        return 0
    # One that is still due has not been looked at, or has a wait that is about to take it.
    old = Message.objects.filter(kind=Message.Kind.SENT, sent__lt=clock.now() - conf.seconds(keep), due=None)
    pruned, lost, stop = 0, Counter[str](), time.monotonic() + for_seconds
    while time.monotonic() < stop:
        with atomic():
            chunk = list(old.select_for_update(skip_locked=True).values_list("pk", "name", "taken")[:_CHUNK])
            bulk.delete(Message, [pk for pk, _name, _taken in chunk])
        pruned += len(chunk)
        lost.update(name for _pk, name, taken in chunk if taken is None)
        if len(chunk) < _CHUNK:
            break
    for name, count in lost.items():
        logger.warning("Pruned messages named %s that nothing had taken: %d.", name, count)
    return pruned
