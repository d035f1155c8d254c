from __future__ import annotations

import os
import sys
from argparse import SUPPRESS, Namespace
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError

from errorcodes import EngineError, assign_codes
from flows.checks import SETUP
from flows.management.subcommands import SUBCOMMANDS
from flows.management.terminal import Terminal, plain


class Command(BaseCommand):
    help = "Publish and check definitions, see what is stuck and why, and act on it."
    # Run only the set-up checks, so that a broken definition file cannot stop an operator from using the command.
    requires_system_checks = [SETUP]

    def add_arguments(self, parser: CommandParser) -> None:
        choices = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND", title="subcommands")
        for name, subcommand in SUBCOMMANDS.items():
            own = choices.add_parser(name, help=subcommand.help, description=subcommand.help, allow_abbrev=False)
            subcommand.add_arguments(own)
            # Accept Django's own options after the subcommand too, which is where people type them.
            own.add_argument("-v", "--verbosity", type=int, choices=range(4), default=SUPPRESS, help=SUPPRESS)
            for option in ("--settings", "--pythonpath"):
                own.add_argument(option, default=SUPPRESS, help=SUPPRESS)
            for option in ("--traceback", "--no-color", "--force-color", "--skip-checks"):
                own.add_argument(option, action="store_true", default=SUPPRESS, help=SUPPRESS)

    def run_from_argv(self, argv: list[str]) -> None:
        try:
            super().run_from_argv(argv)
            sys.stdout.flush()
        except BrokenPipeError:
            # The pipe's reader has gone, as with `head`. Discard the rest, or Python fails again when it flushes at
            # exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)

    def execute(self, *args: Any, **options: Any) -> str | None:
        options["skip_checks"] |= not SUBCOMMANDS[options["subcommand"]].runs_checks
        return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        terminal = Terminal(self.stdout, no_color=options["no_color"], force_color=options["force_color"])
        try:
            with assign_codes():
                SUBCOMMANDS[options["subcommand"]].run(Namespace(**options), terminal)
        except EngineError as error:
            lines = f"{error.message} (code {error.code})".splitlines()
            # Add the database's own message. It is hidden from API clients, but whoever runs manage.py needs it.
            if isinstance(error.__cause__, DatabaseError):
                lines.append(f"The database said: {error.__cause__}")
                lines.append("If flows is newly installed or upgraded, run `manage.py migrate`.")
            raise CommandError("\n".join(map(plain, lines))) from error
