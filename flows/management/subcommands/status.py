"""`flows status` and `flows health`."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from datetime import timedelta

from django.core.management.base import CommandError

from flows import conf
from flows.management.arguments import name
from flows.management.subcommands.base import Subcommand
from flows.management.terminal import Column, Terminal, counted, time_of
from flows.models import Breaker, Incident, Pause, ProcessDefinition
from flows.models.instances import Activity
from flows.operations import controls, definitions, health, limits, overview, turns

_MOST_GROUPS = 20
_COLOURS = {Activity.RETRYING: "yellow", Activity.STALLED: "red"}


class Status(Subcommand):
    help = "Show the instances of each process, open incidents by cause, breakers, limits, pauses and health."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("process", nargs="?", type=name, help="Count only this process and its incidents.")

    def run(self, options: Namespace, terminal: Terminal) -> None:
        _show_processes(options.process, terminal)
        _show_groups(options.process, terminal)
        _show_backlogs(options.process, terminal)
        _show_breakers(terminal)
        _show_limits(terminal)
        terminal.table(
            "Pauses",
            [Column("Paused"), Column("Since"), Column("By"), Column("Reason", is_prose=True)],
            ((each, time_of(each.paused_at), each.paused_by, each.reason) for each in Pause.objects.order_by("pk")),
        )
        found = health.health()
        terminal.say(_verdict(found), "green" if found.ok else "bold red")
        _show_delays(found, terminal)


class Probe(Subcommand):
    help = "Exit with status 1 if work is overdue and no worker is at it. It is meant for the workers' liveness probe."
    runs_checks = False

    def run(self, options: Namespace, terminal: Terminal) -> None:
        found = health.health()
        if found.needs_restart:
            raise CommandError(_verdict(found))
        terminal.say(_verdict(found))
        _show_delays(found, terminal)


def _show_processes(process: str | None, terminal: Terminal) -> None:
    shown = [definitions.find(process)] if process else list(ProcessDefinition.objects.current().order_by("name"))
    if not shown:
        terminal.say("No process is published. Put a definition in an app's `processes` folder, and run `migrate`.")
    counts = overview.activity_counts()
    terminal.table(
        "Processes",
        [Column("Process")] + [Column(each.value.title(), _COLOURS.get(each, ""), is_number=True) for each in Activity],
        ([f"{d}{'' if d.enabled else ' (off)'}", *(f"{counts[d.name][each]:,}" for each in Activity)] for d in shown),
    )


def _show_groups(process: str | None, terminal: Terminal) -> None:
    incidents = Incident.objects.open().filter(process=process) if process else Incident.objects.open()
    groups = incidents.groups(_MOST_GROUPS)
    terminal.table(
        "Open incidents, by cause",
        [
            Column("Group", "cyan"),
            Column("Count", "red", is_number=True),
            Column("Step"),
            Column("Code", is_number=True),
            Column("Since"),
            Column("Cause", is_prose=True),
        ],
        (
            (g.key, f"{g.count:,}", f"{one.process} {one.step}", one.code, time_of(g.since), one.cause)
            for g in groups
            for one in [g.example]
        ),
    )
    if len(groups) == _MOST_GROUPS and (rest := incidents.count() - sum(group.count for group in groups)) > 0:
        terminal.say(f"Smaller groups hold {counted(rest, 'more incident')}.")


def _show_backlogs(process: str | None, terminal: Terminal) -> None:
    titles = ("For a thread", "About", "For an earlier instance", "Stalled in front")
    terminal.table(
        "Waiting",
        [Column("Process"), *(Column(title, is_number=True) for title in titles)],
        (
            (named, f"{b.queued:,}", _span(b.wait) if b.wait else "", f"{b.behind:,}", f"{b.stalled_lines:,}")
            for named, b in sorted(turns.backlogs().items())
            if process in (None, named)
        ),
    )


def _show_breakers(terminal: Terminal) -> None:
    terminal.table(
        "Breakers",
        [
            Column("Breaker"),
            Column("State"),
            Column("Held", is_number=True),
            Column("Next probe"),
            Column("Latest failure", is_prose=True),
        ],
        (
            (
                breaker.name,
                _state_of(breaker),
                f"{status.held:,}",
                time_of(breaker.next_probe_at),
                breaker.message if breaker.failures else "",
            )
            for status in controls.breaker_statuses().values()
            for breaker in [status.breaker]
        ),
    )


def _state_of(breaker: Breaker) -> str:
    if breaker.closes_at:
        return f"open until {time_of(breaker.closes_at)}"
    return "open" if breaker.is_open else "closed"


def _show_limits(terminal: Terminal) -> None:
    counts = [Column(title, is_number=True) for title in ("At once", "Running", "Waiting", "Keys", "Held back")]
    terminal.table(
        "Limits",
        [Column("Limit"), Column("Rate"), *counts, Column("Wait")],
        (
            (
                each.name,
                f"{each.rule.rate:,} in {each.rule.per:g} s" if each.rule.rate else "",
                each.rule.at_once or "",
                *(f"{count:,}" for count in (each.running, each.waiting, each.keys, each.held_back)),
                f"about {_span(math.ceil(each.wait))}" if each.wait else "",
            )
            for each in limits.statuses()
        ),
    )


def _verdict(found: health.Health) -> str:
    seen = "No worker has been seen."
    if found.worker_seen_at:
        seen = f"A worker was last seen at {time_of(found.worker_seen_at)}."
    if found.q2_wedged:
        return (
            f"django-q2 is wedged: flows go on, but a cluster runs no other task. {seen} Restart `manage.py qcluster`."
        )
    if found.ok:
        return f"Healthy: no work is overdue. {seen}"
    command = "flows work" if conf.setting("CLUSTER") is None else "qcluster"
    advice = (
        f"Start or restart `manage.py {command}`." if found.lacks_workers else "The workers are busy with a backlog."
    )
    return f"Work is overdue by {_span(found.oldest_overdue)}. {seen} {advice}"


def _show_delays(found: health.Health, terminal: Terminal) -> None:
    """Print the delays that restarting the workers would not fix: locked records and unfetched external tasks."""
    if found.oldest_blocked >= 1:
        terminal.say(f"A step has waited {_span(found.oldest_blocked)} for a record that is locked.")
    if found.unfetched:
        terminal.say(f"No worker has come for {counted(found.unfetched, 'external task')}.")


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=int(seconds))
