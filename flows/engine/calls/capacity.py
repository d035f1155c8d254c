"""How many more calls a worker process may begin: in all, and of each delegate."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from flows.language.graph import Call
from flows.registry import registry

#: A call counts against its callee: its delegate's name, or one of these.
MAIL = "\tmail"
#: Calls that were under way when a worker died, and again when the next one did.
SUSPECTS = "\tsuspects"

_MOST_MAIL = 4
#: One thread makes this many quick calls, one after another, in the time that a batch would take to claim more.
_QUICK_CALLS_A_THREAD = 8


def callee_of(call: Call) -> str:
    return getattr(call, "delegate", MAIL)


@dataclass
class Capacity:
    #: The most calls at once.
    size: int = 0
    #: The calls under way, by callee and by process.
    callees: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    processes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    used: float = 0
    #: The callees whose calls return at once, and so each take only a part of a thread.
    quick: frozenset[str] = frozenset()
    #: How many more suspects may run together. It is 0 until those under way have ended.
    suspects: int = 0
    #: Without threads, calls are made one after another, and no callee needs a cap.
    is_threaded: bool = True

    def copy(self) -> Capacity:
        return replace(self, callees=self.callees.copy(), processes=self.processes.copy())

    def room(self, callee: str) -> int:
        left = self.suspects if callee == SUSPECTS else self._cap(callee) - self.callees[callee]
        return self.calls_on(min(left, self.size - self.used), callee)

    def calls_on(self, threads: float, callee: str) -> int:
        """How many calls of the callee this many threads can take."""
        return max(int(threads * _QUICK_CALLS_A_THREAD if callee in self.quick else threads), 0)

    def take(self, callee: str, process: str, count: int = 1) -> None:
        threads = count / _QUICK_CALLS_A_THREAD if callee in self.quick else count
        self.used += threads
        self.callees[callee] += threads
        self.processes[process] += threads

    def _cap(self, callee: str) -> int:
        if not self.is_threaded:
            return self.size
        delegate = registry.delegates.get(callee)
        own = _MOST_MAIL if callee == MAIL else delegate and delegate.at_once
        # A quarter is left for other work, however many of this callee's calls hang.
        return min(max(self.size * 3 // 4, 1), own or self.size)
