from __future__ import annotations

from argparse import Namespace

from flows import conf
from flows.management.subcommands.base import Subcommand
from flows.management.terminal import Terminal
from flows.worker import foreground


class Work(Subcommand):
    help = "Run flows and the sweep in this process, without django-q2, until SIGTERM or Ctrl-C."

    def run(self, options: Namespace, terminal: Terminal) -> None:
        terminal.say(f"Running flows, with up to {conf.setting('CONCURRENCY'):,} calls at once.")
        foreground.work()
        terminal.say("Stopped.")
