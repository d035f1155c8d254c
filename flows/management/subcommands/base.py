from __future__ import annotations

from argparse import ArgumentParser, Namespace

from flows.management.terminal import Terminal


class Subcommand:
    help: str
    #: Whether the system checks of the set-up run first.
    runs_checks = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        """By default it has none of its own."""

    def run(self, options: Namespace, terminal: Terminal) -> None:
        raise NotImplementedError
