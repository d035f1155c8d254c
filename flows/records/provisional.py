"""Tells whether something done inside a transaction has since been rolled back."""

from __future__ import annotations

import weakref
from typing import Any

from django.db import transaction

from flows.models.base import alias


class Provisional:
    """Django has no rollback hook, but a rollback drops its commit callbacks, and a weak reference sees that."""

    _callback: weakref.ref[Any] | None = None

    def __init__(self) -> None:
        self.committed = False

        def commit() -> None:
            self.committed = True

        self._callback = weakref.ref(commit)
        transaction.on_commit(commit, using=alias())

    @property
    def stands(self) -> bool:
        return self.committed or (self._callback is not None and self._callback() is not None)

    def __getstate__(self) -> dict[str, bool]:
        return {"committed": self.stands}
