"""Runs an async delegate on an event loop, while the call's own thread makes its ORM calls.

Each call has a loop to itself, so one that blocks holds up no other. A loop takes three file descriptors, so beyond
_MOST_LOOPS calls at once they share.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from asgiref.sync import SyncToAsync, async_to_sync

from flows.engine.calls import timeouts

_MOST_LOOPS = 64
#: How long a cancelled coroutine has to clean up before its thread is interrupted.
_GRACE_SECONDS = 0.25


class _Loop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.calls = 0
        self.thread = threading.Thread(target=self._run, name="flows-loop", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        while True:
            # A task that raises SystemExit stops its loop, which other calls still need.
            with suppress(BaseException):
                self.loop.run_forever()

    def cancel_leftovers(self) -> None:
        """As `asyncio.run` does, cancel the tasks that the calls started and did not wait for."""
        if not self.calls:
            for task in asyncio.all_tasks(self.loop):
                task.cancel()


class _Coroutine:
    def __init__(self, awaitable: Awaitable[Any], home: _Loop) -> None:
        self._awaitable, self._home = awaitable, home
        self._task: asyncio.Task[Any] | None = None
        self._has_ended = threading.Event()

    async def finish(self) -> None:
        self._task = asyncio.current_task()
        try:
            await self._awaitable
        finally:
            self._has_ended.set()

    def cancel(self) -> None:
        if self._task and not self._has_ended.is_set():
            self._home.loop.call_soon_threadsafe(self._task.cancel)
            if not self._has_ended.wait(_GRACE_SECONDS) and asyncio.current_task(self._home.loop) is self._task:
                # It is blocking its loop, which must get no more calls.
                with _mutex, suppress(ValueError):
                    _loops.remove(self._home)
                timeouts.interrupt(self._home.thread)


_loops: list[_Loop] = []
_mutex = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loops.clear)


def run(awaitable: Awaitable[Any]) -> None:
    with _mutex:
        home = min(_loops, key=lambda loop: loop.calls, default=None)
        if home is None or (home.calls and len(_loops) < _MOST_LOOPS):
            _loops.append(home := _Loop())
        home.calls += 1
    coroutine, watch, state = _Coroutine(awaitable, home), timeouts.current_watch(), vars(SyncToAsync.threadlocal)
    if watch:
        watch.cancel = coroutine.cancel
    # This is how asgiref is told which loop to use. It sends `sync_to_async` calls back to this thread.
    state.update(main_event_loop=home.loop, main_event_loop_pid=os.getpid())
    try:
        async_to_sync(coroutine.finish)()
    finally:
        coroutine.cancel()
        state.clear()
        if watch:
            watch.cancel = None
        with _mutex:
            home.calls -= 1
        home.loop.call_soon_threadsafe(home.cancel_leftovers)
