from __future__ import annotations

from argparse import ArgumentParser, Namespace

from flows.management.terminal import Terminal


class Subcommand:
    help: str
    #: Whether the system checks of the set-up run first.
    runs_checks = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        """Add the subcommand's own options. By default there are none."""

    def run(self, options: Namespace, terminal: Terminal) -> None:
        raise NotImplementedError
