"""`flows check`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from django.core.management.base import CommandError
from django.db import DatabaseError
from django.db.models import Count, Q

from flows import language
from flows.checks.definitions import broken_links
from flows.db.primary import atomic
from flows.language.graph import Process
from flows.management.subcommands.base import Subcommand
from flows.management.subcommands.publishing import add_files, read_files
from flows.management.terminal import Terminal, counted
from flows.models import ProcessDefinition, ProcessInstance


class Check(Subcommand):
    help = "Check definition files. With none named, also check that the code has what published versions need."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_files(parser)
        parser.add_argument("--strict", action="store_true", help="Fail on a warning too.")

    def run(self, options: Namespace, terminal: Terminal) -> None:
        found = read_files(options.files, terminal)
        problems = sum(len(file.problems) for file in found)
        processes = [(process, file.path) for file in found for process in file.processes]
        for process, path in processes:
            for step, message, hint in broken_links(process):
                problems += 1
                terminal.say(f"{path}:{step.line}:1: error: {message} {hint}", "red")
            for call in language.unguarded_calls(process):
                terminal.say(
                    f"{path}:{call.line}:1: note: {call.name} of {process.name} has no onError, so it can stall."
                )
        warnings = [] if options.files else _warnings()
        for warning in warnings:
            terminal.say(f"warning: {warning}", "yellow")
        outcome = counted(problems, "problem") if problems else "no problems"
        outcome += f", {counted(len(warnings), 'warning')}" if warnings else ""
        if problems or (warnings and options.strict):
            raise CommandError(f"Checked {counted(len(found), 'file')}: {outcome}.")
        terminal.say(
            f"Checked {counted(len(processes), 'process')} in {counted(len(found), 'file')}: {outcome}.", "green"
        )


def _warnings() -> list[str]:
    try:
        with atomic():
            live = dict(ProcessInstance.objects.live().values_list("definition").annotate(total=Count("*")))
            in_use = list(ProcessDefinition.objects.filter(Q(is_current=True) | Q(pk__in=live)).order_by("name", "pk"))
    except DatabaseError as error:
        return [f"Published versions were not checked, as the database is not migrated or cannot be reached: {error}"]
    warnings = []
    for definition in in_use:
        uses = ["the current version"] if definition.is_current else []
        uses += [counted(live[definition.pk], "live instance")] if definition.pk in live else []
        warnings += [f"{definition} ({', '.join(uses)}): {defect}" for defect in _defects(definition)]
    return warnings


def _defects(definition: ProcessDefinition) -> Iterator[str]:
    process: Process = definition.graph
    if process.defect:
        yield process.defect
        return
    if definition.is_current and process.trigger and process.trigger.defect:
        yield process.trigger.defect
    yield from (step.defect for step in process.steps.values() if step.defect)
