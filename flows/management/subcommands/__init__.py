"""The subcommands of `manage.py flows`. Each reads its options, calls an operation, and reports."""

from __future__ import annotations

from flows.management.subcommands import (
    acting,
    checking,
    controls,
    migrating,
    publishing,
    renaming,
    starting,
    status,
    working,
)
from flows.management.subcommands.base import Subcommand

SUBCOMMANDS: dict[str, Subcommand] = {
    "publish": publishing.Publish(),
    "check": checking.Check(),
    "status": status.Status(),
    "health": status.Probe(),
    "work": working.Work(),
    "start": starting.Start(),
    **acting.ACTIONS,
    "migrate": migrating.Migrate(),
    "rename": renaming.Rename(),
    "forget": renaming.Forget(),
    "pause": controls.Pause(),
    "resume": controls.Resume(),
    "close-breaker": controls.CloseBreaker(),
    "on": controls.Switch(on=True),
    "off": controls.Switch(on=False),
    "prune": controls.Prune(),
}
