"""`flows migrate`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import defaultdict

from flows.exceptions import InvalidInput
from flows.management import arguments, selection
from flows.management.subcommands import acting
from flows.management.subcommands.base import Subcommand
from flows.management.terminal import Terminal
from flows.operations import actions, definitions, migration

_MOST_IDS = 20


class Migrate(Subcommand):
    help = "Move live instances to a newer version of their process."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--to", type=arguments.number, metavar="VERSION", help="By default, the current one.")
        parser.add_argument(
            "--map", action="append", default=[], type=arguments.pair, metavar="OLD=NEW", help="A renamed step."
        )
        parser.add_argument("--dry-run", action="store_true", help="Only say which cannot move, and why.")
        acting.add_arguments(parser)

    def run(self, options: Namespace, terminal: Terminal) -> None:
        chosen, steps = _select(options), arguments.mapping("--map", options.map)
        if not chosen.targets:
            terminal.say("No live instance on an older version matches.")
            return
        if options.interactive and not options.dry_run:
            version = "the current version" if options.to is None else f"version {options.to}"
            acting.confirm(f"Move {{}} to {version}?", chosen, terminal)
        with terminal.progress("Migrate", len(chosen.targets)) as advance:
            result = migration.migrate(
                chosen.targets,
                version=options.to,
                steps=steps,
                dry_run=options.dry_run,
                by=arguments.actor(options),
                reason=options.reason,
                progress=advance,
            )
        _name_refused(result, most=_MOST_IDS if options.verbosity < 2 else len(result.refused))
        if options.dry_run:
            acting.show_result("Can move", result, terminal, skipped="Cannot move")
            terminal.say("This was a dry run: nothing has changed.")
            return
        acting.show_result("Moved", result, terminal)
        acting.fail_if_all_refused(result)
        terminal.say("An instance that was stalled still is: `flows retry` queues it.")


def _select(options: Namespace) -> selection.Selection:
    if (options.to is not None or options.map) and not (options.process or options.ids):
        raise InvalidInput("A version and a step belong to one process: give --process with --to or --map.")
    if options.process and options.to is not None:
        definitions.find(options.process, options.to)
    return selection.Selection.load(actions.migration_targets(selection.parsed(options), options.to))


def _name_refused(result: migration.MigrationResult, most: int) -> None:
    """Adds to each reason the ids that it is about."""
    by_reason = defaultdict(list)
    for instance_id, reason in result.refused.items():
        by_reason[reason].append(str(instance_id))
    for reason, ids in by_reason.items():
        rest = f" and {len(ids) - most:,} more, which -v 2 lists" if len(ids) > most else ""
        result.skipped[f"{reason} Ids: {' '.join(ids[:most])}{rest}."] = result.skipped.pop(reason)
