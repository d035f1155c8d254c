"""`flows pause`, `resume`, `close-breaker`, `on`, `off` and `prune`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from flows import conf, models
from flows.management import arguments
from flows.management.subcommands.base import Subcommand
from flows.management.terminal import Terminal, counted
from flows.operations import controls, definitions, maintenance, messages


class Pause(Subcommand):
    help = "Pause a process, one of its steps, or a breaker. Nothing is called or spent meanwhile."

    def add_arguments(self, parser: ArgumentParser) -> None:
        _add_scope(parser)
        arguments.add_reason(parser)

    def run(self, options: Namespace, terminal: Terminal) -> None:
        if standing := models.Pause.objects.filter(**_scope(options)).first():
            terminal.say(f"The {standing} is already paused, by {standing.paused_by or 'the application'}.")
            return
        paused = controls.pause(**_scope(options), by=arguments.actor(options), reason=options.reason)
        terminal.say(f"Paused {paused}. Attempts that are under way will finish.", "green")


class Resume(Subcommand):
    help = "Lift a pause."

    def add_arguments(self, parser: ArgumentParser) -> None:
        _add_scope(parser)

    def run(self, options: Namespace, terminal: Terminal) -> None:
        scope = _scope(options)
        lifted = controls.find_pause(**scope)
        queued = controls.resume(**scope, by=arguments.actor(options))
        terminal.say(f"Resumed {lifted}, and queued {counted(queued, 'step')}.", "green")


class CloseBreaker(Subcommand):
    help = "Close a breaker without waiting for a probe, and release the steps that it holds."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("breaker", type=arguments.name)
        arguments.add_actor(parser)

    def run(self, options: Namespace, terminal: Terminal) -> None:
        controls.close_breaker(options.breaker, by=arguments.actor(options))
        terminal.say(f"Breaker {options.breaker} is closed.", "green")


class Switch(Subcommand):
    def __init__(self, *, on: bool) -> None:
        self._on = on
        self.help = "Switch a process on again." if on else "Switch a process off, so that it starts no instance."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("process", type=arguments.name)
        arguments.add_actor(parser)

    def run(self, options: Namespace, terminal: Terminal) -> None:
        switched = definitions.switch(options.process, on=self._on, by=arguments.actor(options))
        outcome = "on." if self._on else "off: it starts no instance, and those that are running go on."
        terminal.say(f"{switched.name} is {outcome}", "green")


class Prune(Subcommand):
    help = 'Delete what is older than FLOWS["KEEP"] and FLOWS["MESSAGE_KEEP"], as the workers do each minute.'

    def run(self, options: Namespace, terminal: Terminal) -> None:
        if old_messages := messages.prune():
            terminal.say(f"Pruned {counted(old_messages, 'message')}.", "green")
        if conf.setting("KEEP") is None:
            terminal.say('No instance was pruned: FLOWS["KEEP"] is not set, so finished instances are kept for ever.')
            return
        with terminal.progress("Prune", None) as advance:
            pruned = maintenance.prune(progress=advance)
        terminal.say(f"Pruned {counted(pruned, 'instance')}.", "green")


def _add_scope(parser: ArgumentParser) -> None:
    parser.add_argument("process", nargs="?", type=arguments.name)
    parser.add_argument("step", nargs="?", type=arguments.name)
    parser.add_argument("--breaker", type=arguments.name, help="Every step that names this breaker.")
    arguments.add_actor(parser)


def _scope(options: Namespace) -> dict[str, str]:
    return {key: getattr(options, key) or "" for key in ("process", "step", "breaker")}
