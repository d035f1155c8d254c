"""A worker's round over the due rows of the messages table: it finds whom each concerns, and wakes or starts them.

It moves no token and waits for no lock. Whatever it cannot finish now stays due, a little later.
"""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from flows.db import claim_queries, clock, message_queries, transactions
from flows.db.primary import atomic
from flows.engine import batch_transaction, deploys
from flows.engine.batch import Batch
from flows.engine.context import BatchContext
from flows.engine.events import related, triggers
from flows.engine.run import Run, lock_delay
from flows.engine.stored_events import events_for, wait_of
from flows.models import Message, ProcessInstance, Rename
from flows.models.messages import Kind
from flows.records.rows import RowLocked
from flows.registry import registry
from flows.state import TokenState

logger = logging.getLogger("flows")

_ROUND = 200
#: A wait that was woken may be cancelled before it takes its message, so the message is looked at again after this.
_RECHECK_SECONDS = 5.0


def correlate() -> int:
    """Deal with the messages that have been due the longest, and return how many."""
    return _correlate(None)


def _correlate(only: int | None) -> int:
    """If the round fails, its messages go one by one, so that only the one to blame is put off."""
    batch, messages = Batch(in_worker=True), []
    try:
        with batch_transaction.transaction(batch):
            messages = claim_queries.due_messages(batch.now, _ROUND, only)
            for kind, handle in _HANDLERS.items():
                if alike := [message for message in messages if message.kind == kind]:
                    handle(batch, alike)
    except Exception as error:
        if not messages or transactions.was_cut_off(error):
            raise
        if len(messages) == 1:
            _put_off_failed(messages[0])
        else:
            for message in messages:
                _correlate(message.pk)
    batch.release()
    return len(messages)


def _put_off_failed(message: Message) -> None:
    logger.warning("Message #%s (%s) could not be delivered, and is kept.", message.pk, message.kind, exc_info=True)
    now = clock.now()
    with atomic():
        Message.objects.filter(pk=message.pk).update(due=now + deploys.delay(now - message.sent))


def _sent(batch: Batch, messages: list[Message]) -> None:
    """Wake a waiting token for each message. One that nothing waits for rests until a wait comes to look."""
    wanted = Counter(message.address for message in messages if message.address)
    asleep = message_queries.longest_waiting(wanted, not_due_at=batch.now)
    awaited = asleep | message_queries.longest_waiting(dict.fromkeys(wanted.keys() - asleep.keys(), 1))
    _lock(batch, {instance_id for tokens in asleep.values() for _token_id, instance_id in tokens})
    for message in messages:
        due = batch.now + _RECHECK_SECONDS if message.address in awaited else None
        if tokens := asleep.get(message.address or ""):
            token_id, instance_id = tokens.pop(0)
            run = batch.runs.get(instance_id)
            waiting = (token for token in run.tokens if token.state == TokenState.WAITING) if run else ()
            if run and (token := next((token for token in waiting if token.pk == token_id), None)):
                run.wake(token, at=min(message.sent, batch.now))
            else:
                due = batch.now + lock_delay(batch.now - message.sent)
        batch.inbox.change(message, due=due)


def _for_instances(handle: Callable[[Run, Message], None]) -> Callable[[Batch, list[Message]], None]:
    """Make a handler that locks each message's instance. A message for one that no longer exists is discarded."""

    def handle_all(batch: Batch, messages: list[Message]) -> None:
        held_elsewhere = _lock(batch, {message.instance_id for message in messages if message.instance_id})
        for message in messages:
            if message.instance_id in batch.runs:
                handle(batch.runs[message.instance_id], message)
            elif message.instance_id in held_elsewhere:
                _wait_for_lock(batch, message)
            else:
                batch.inbox.discard([message])

    return handle_all


def _event(run: Run, event: Message) -> None:
    """Wake the tokens at the event's wait. If there is none, keep one event for the token that comes."""
    inbox, name = run.batch.inbox, wait_of(run, event)
    step, waiting = run.process.steps.get(name), run.waiting_at(name)
    for token in waiting:
        run.wake(token)
    is_early = step is not None and step.keeps_events and run.may_go_on
    if waiting or (run.process.defect and run.may_go_on) or (is_early and not _is_kept(run, name, event)):
        inbox.change(event, due=None, step=name)
    else:
        inbox.discard([event])


def _is_kept(run: Run, name: str, event: Message) -> bool:
    """Whether an earlier event is kept for the wait already, which makes this one needless."""
    if any(token.step == name for token in run.tokens):
        # A token that has stalled there has begun to wait, so this event is not an early one.
        return False
    earlier = (other for other in events_for(run, name) if (other.sent, other.pk) < (event.sent, event.pk))
    return any("event" not in other.notice for other in earlier)


def _change(run: Run, change: Message) -> None:
    """Wake the tokens that read the record. If the writer could not read the definition, do here what it left."""
    batch, stored = run.batch, change.notice.get("event")
    waiting = [token for token in run.tokens if token.state == TokenState.WAITING and not run.step_of(token).is_join]
    # Waking a token is also how its instance comes to check `abortOn`, or to open an incident.
    for token in waiting:
        if stored or "until" in token.data:
            run.wake(token)
    if run.process.defect and run.instance.is_live:
        _wait_for_other_code(batch, change)
        return
    event = {"kind": Kind.EVENT.value, "instance_id": run.instance.pk, "sent": change.sent, "payload": change.payload}
    batch.inbox.outgoing += [
        event | {"step": name} for name, step in run.process.steps.items() if stored and step.keeps_events
    ]
    batch.inbox.discard([change])


def _related(batch: Batch, messages: list[Message]) -> None:
    alike = defaultdict(list)
    for message in messages:
        alike[message.process, message.name].append(message)
    for (process, label), written in alike.items():
        today = label if label in registry.models else Rename.objects.label_today(label)
        is_done = today in registry.models and related.notify(process, today, {message.key for message in written})
        for message in written:
            if is_done or _is_overdue(batch, message):
                batch.inbox.discard([message])
            else:
                _wait_for_other_code(batch, message)


def _triggers(batch: Batch, messages: list[Message]) -> None:
    for message in messages:
        try:
            if triggers.retry(batch, message, is_overdue=_is_overdue(batch, message)):
                batch.inbox.discard([message])
            else:
                _wait_for_other_code(batch, message)
        except RowLocked:
            _wait_for_lock(batch, message)


def _lock(batch: Batch, ids: set[int]) -> set[int]:
    """Add these instances to the batch, and return those that exist but are locked by someone else."""
    batch.lock(ids - batch.runs.keys(), with_records=False, wait=False)
    missing = ids - batch.runs.keys()
    return set(ProcessInstance.objects.filter(pk__in=missing).values_list("pk", flat=True)) if missing else missing


def _is_overdue(batch: BatchContext, message: Message) -> bool:
    return batch.now - message.sent >= deploys.PATIENCE


def _wait_for_lock(batch: Batch, message: Message) -> None:
    batch.inbox.change(message, due=batch.now + lock_delay(batch.now - message.sent))


def _wait_for_other_code(batch: BatchContext, message: Message) -> None:
    batch.inbox.change(message, due=batch.now + deploys.delay(batch.now - message.sent))


_HANDLERS: Mapping[str, Callable[[Batch, list[Message]], None]] = {
    Kind.SENT: _sent,
    Kind.EVENT: _for_instances(_event),
    Kind.CHANGE: _for_instances(_change),
    Kind.RELATED: _related,
    Kind.START: _triggers,
    Kind.REPEAT: _triggers,
}
