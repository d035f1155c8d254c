"""A batch's view of the messages table. It reads for all of the batch's instances at once, and only when asked."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from flows.db import bulk, claim_queries, clock, message_queries
from flows.engine import receivers
from flows.models import Message, Token
from flows.records.rows import RowLocked
from flows.state import Notice


def post(messages: Sequence[Mapping[str, Any]]) -> None:
    """Insert messages, given by their columns, for a worker to deliver once the transaction has committed."""
    if messages:
        now = clock.now()
        ids = bulk.insert(Message, [{"sent": now, "due": now, **message} for message in messages])
        receivers.announce(ids, now, are_messages=True)


def start_notice(process: str, key: str, notice: Notice) -> dict[str, Any]:
    """The columns of the message that has a worker try the process's trigger on an event or a sent message."""
    return {"kind": Message.Kind.START.value, "process": process, "key": key, "payload": notice}


def repeat_notice(process: str, record_key: str, after: int) -> dict[str, Any]:
    """The columns of the message that starts a repeating process again, unless an instance newer than `after` has."""
    return {"kind": Message.Kind.REPEAT.value, "process": process, "key": record_key, "payload": {"after": after}}


class Inbox:
    def __init__(self) -> None:
        #: Messages to insert, by their columns.
        self.outgoing: list[dict[str, Any]] = []
        self._unloaded: set[int] = set()
        self._events: dict[int, list[Message]] = defaultdict(list)
        #: By visit, the address that a token waited at when the batch loaded it.
        self._subscribed: dict[str, str] = {}
        self._changed: dict[int, tuple[Message, set[str]]] = {}
        self._discarded: set[int] = set()

    def expect_events(self, instance_id: int) -> None:
        """Have this instance's events loaded along with the first that are asked for."""
        self._unloaded.add(instance_id)

    def expect_message(self, token: Token) -> None:
        """Note a token that an earlier transaction left waiting for a message."""
        assert token.awaits is not None
        self._subscribed[token.visit] = token.awaits

    def is_subscribed(self, token: Token, address: str) -> bool:
        """Whether it is committed that the token waits at this address."""
        return self._subscribed.get(token.visit) == address

    def events(self, instance_id: int) -> list[Message]:
        """The events that are stored for a locked instance, oldest first."""
        if instance_id in self._unloaded:
            stored = bulk.select(Message, f"kind = 'event' AND instance_id IN ({bulk.id_list(self._unloaded)})")
            for event in sorted(stored, key=lambda event: (event.sent, event.pk)):
                assert event.instance_id is not None
                self._events[event.instance_id].append(event)
            self._unloaded.clear()
        return [event for event in self._events.get(instance_id, ()) if event.pk not in self._discarded]

    def next_message(self, address: str) -> Message | None:
        """The oldest message at a subscribed address, locked. Raises RowLocked if someone else is busy with it."""
        for message in self._messages.get(address, ()):
            if message is None:
                raise RowLocked
            if message.address:
                return message
        return None

    def change(self, message: Message, **columns: Any) -> None:
        vars(message).update(columns)
        self._changed[message.pk] = message, self._changed.get(message.pk, (message, set()))[1] | columns.keys()

    def discard(self, messages: Iterable[Message]) -> None:
        self._discarded.update(message.pk for message in messages)

    def write(self, writes: bulk.Writes) -> None:
        alike = defaultdict(list)
        for pk, (message, columns) in self._changed.items():
            if pk not in self._discarded:
                alike[tuple(sorted(columns))].append(message)
        for names, messages in alike.items():
            writes.update(Message, names, messages)
        writes.delete(Message, sorted(self._discarded))
        post(self.outgoing)

    @cached_property
    def _messages(self) -> dict[str, list[Message | None]]:
        """By address, a message for each of the batch's tokens there. One that could not be locked is None."""
        oldest = message_queries.oldest_messages(Counter(self._subscribed.values()))
        locked = claim_queries.untaken_messages([pk for ids in oldest.values() for pk in ids])
        by_id = {message.pk: message for message in locked}
        return {address: [by_id.get(pk) for pk in ids] for address, ids in oldest.items()}
