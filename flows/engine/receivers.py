"""Keeps the work that a save sets off from overtaking the code that follows the save's write.

A row commits with its start, and under autocommit that is before the post_save receivers run. So the new tokens are
made due a little later, and brought forward when save() returns. If the site dies in between, they fall due anyway.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db import Error as DatabaseError
from django.db.models import Model, QuerySet

from flows import signals
from flows.db import clock, statements
from flows.db.primary import connection
from flows.db.uncommitted import Uncommitted
from flows.models import Message, Token

logger = logging.getLogger("flows")

HOLD_SECONDS = 5.0
_CURRENT = "flows_save"


class _Review(NamedTuple):
    model: type[Model]
    #: How many statements the save had sent when this was asked for.
    position: int
    write: Uncommitted
    run: Callable[[], None]


@dataclass
class _Save:
    #: Whether the write commits before the receivers run.
    commits: bool
    statements: list[str]
    #: The tokens and messages that are held.
    held: list[QuerySet[Any]] = field(default_factory=list)
    reviews: list[_Review] = field(default_factory=list)


@contextmanager
def awaited() -> Iterator[None]:
    """Surround a save() that has receivers or an override. Saves inside it count as part of it."""
    database = connection()
    # Not a context variable: a task that a receiver starts would inherit that, and outlive the save.
    state = vars(database)
    if _CURRENT in state:
        yield
        return
    with statements.recording() as sent:
        save = state[_CURRENT] = _Save(not database.in_atomic_block and database.get_autocommit(), sent)
        try:
            yield
            for model, position, write, run in list(save.reviews):
                if not write.is_rolled_back and statements.may_write(sent[position:], model):
                    run()
        finally:
            del state[_CURRENT]
            _release(save)


def review(model: type[Model], run: Callable[[], None]) -> None:
    """Call `run` at the end of the save that is under way, if its receivers write to the model's table."""
    if save := _current():
        save.reviews.append(_Review(model, len(save.statements), Uncommitted(), run))


def announce(ids: Collection[int], now: float, *, are_messages: bool = False) -> None:
    """Wake a worker for these instances' new tokens, or these messages, which are due `now`. Or hold them for now."""
    save, due = _current(), now
    if save and save.commits:
        due = now + HOLD_SECONDS
        rows = Message.objects.filter(pk__in=ids) if are_messages else Token.objects.filter(instance_id__in=ids)
        rows.filter(due=now).update(due=due)
        save.held.append(rows.filter(due=due))
    signals.work_due.send(Token, at=due)


def _current() -> _Save | None:
    save: _Save | None = vars(connection()).get(_CURRENT)
    return save


def _release(save: _Save) -> None:
    if not save.held:
        return
    try:
        now = clock.now()
        for rows in save.held:
            rows.update(due=now)
        signals.work_due.send(Token, at=now)
    except DatabaseError:
        # The row is committed, so its save() must not appear to have failed.
        logger.warning("A saved record's flows will begin up to %g s late.", HOLD_SECONDS, exc_info=True)
