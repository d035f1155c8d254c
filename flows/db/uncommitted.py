"""Tells whether something done inside a transaction has since been rolled back."""

from __future__ import annotations

import weakref
from typing import Any

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from flows.db.primary import alias


class Uncommitted:
    """Marks a point in a transaction, and knows whether that has been rolled back.

    Django has no rollback hook. But a rollback drops its commit callbacks, and a weak reference sees that.
    """

    _callback: weakref.ref[Any] | None = None

    def __init__(self) -> None:
        self.committed = False
        commit = _Callback(self)
        self._callback = weakref.ref(commit)
        transaction.on_commit(commit, using=alias())

    @property
    def is_rolled_back(self) -> bool:
        return not self.committed and (self._callback is None or self._callback() is None)

    def __getstate__(self) -> dict[str, bool]:
        return {"committed": not self.is_rolled_back}


class _Callback:
    def __init__(self, write: Uncommitted) -> None:
        self._write = write

    def __call__(self) -> None:
        self._write.committed = True


def are_alone(database: BaseDatabaseWrapper) -> bool:
    """Whether the only commit callbacks waiting are those of Uncommitted markers."""
    return all(type(callback) is _Callback for _, callback, _ in database.run_on_commit)


def settle(database: BaseDatabaseWrapper) -> None:
    """Run the commit callbacks after a COMMIT that was sent without Django."""
    while database.run_on_commit:
        database.run_on_commit.pop()[1]()
