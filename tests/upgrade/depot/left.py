"""What `before` left, and what has become of it since."""

import json
import time
from pathlib import Path

from flows.models import ProcessInstance

from . import calls, rest

LEFT = json.loads(Path("left.json").read_text())
PATIENCE_SECONDS = 60


def eventually(read, expected):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := read()) != expected:
        assert time.monotonic() < deadline, f"Expected {expected}, and still found {found}."
        time.sleep(0.05)


def like(old, new):
    """`new` without the keys that `old` lacks, at any depth: a later version may add to an answer."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: like(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(like, old, new))
    return new


class Flow:
    """The instance of one parcel."""

    def __init__(self, name):
        self.name, self.pk = name, LEFT["ids"][name]
        self.shown_before = LEFT["shown"]["instances"][str(self.pk)]
        self.calls_before = calls.received(name)[: LEFT["calls"][name]]
        #: By step, its idempotency key: the one that its last call had, or that its first call was going to have.
        self.keys = LEFT["keys"][name] | {call["step"]: call["key"] for call in self.calls_before}

    @property
    def instance(self):
        return ProcessInstance.objects.get(pk=self.pk)

    @property
    def shown(self):
        return rest.get(f"instances/{self.pk}/")

    @property
    def calls(self):
        return calls.received(self.name)[len(self.calls_before) :]

    @property
    def history(self):
        """The entries since the upgrade. The earlier ones must be as they were."""
        old, entries = LEFT["shown"]["history"][str(self.pk)], rest.history(self.pk)
        assert like(old, entries[: len(old)]) == old
        return entries[len(old) :]

    def assert_untouched(self):
        assert like(self.shown_before, self.shown) == self.shown_before
        assert (self.history, self.calls) == ([], [])

    def reaches(self, state, history, calls=""):
        """Waits for this state and history since the upgrade, and checks the calls that were made on the way.

        An entry is written as "step kind attempt", and a call as "step attempt".
        """
        eventually(
            lambda: (self.instance.state, _listed(self.history, "step", "kind", "attempt")),
            (state, history),
        )
        assert _listed(self.calls, "step", "attempt") == calls
        first_calls = {call["step"]: call for call in reversed(self.calls)}
        for step in first_calls.keys() & self.keys.keys():
            assert first_calls[step]["key"] == self.keys[step], f"The idempotency key of {step} has changed."


def _listed(rows, *keys):
    return ", ".join(" ".join(str(row[key]) for key in keys if row.get(key)) for row in rows)
