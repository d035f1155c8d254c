import signal
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from filelock import FileLock, Timeout
from rich.console import Console
from rich.live import Live

from project.demo import display, people, services, stories
from project.demo.story import Story

PATIENCE_SECONDS = 90


class Command(BaseCommand):
    help = "Runs the site, qcluster, a mail server and a hosting provider, and shows flows meeting their failures."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--once", action="store_true", help="Check every outcome and exit, instead of serving.")

    def handle(self, *args: Any, once: bool, **options: Any) -> None:
        self.console = Console(highlight=False)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        try:
            lock = FileLock(settings.DEMO_DIR / "lock").acquire(blocking=False)
        except Timeout:
            raise CommandError(f"A demo is already running in {settings.DEMO_DIR}. Stop it first.") from None
        try:
            with lock:
                self.run(once=once)
        except KeyboardInterrupt:
            if once:
                raise CommandError("Stopped before every outcome was checked.") from None
            self.console.print("\nStopped.")

    def run(self, *, once: bool) -> None:
        with self.console.status("Migrating, which publishes the processes too"):
            call_command("migrate", verbosity=0, interactive=False)
            password = people.create()
        with services.running() as self.services:
            self.stories = [
                *stories.invoices(self.services.mail),
                *stories.tenants(self.services.hosting),
                stories.approval(self.services.mail, decide=once),
            ]
            self.show_progress()
            problems = "".join(f"\n  {story.record}: {fact}" for story in self.stories for fact in story.unmet)
            if not problems:
                self.console.print(f"All {len(self.stories)} outcomes are as expected.", style="bold green")
            else:
                verdict = f"Expected, but not so:{problems}\nThe workers' log is {self.services.worker_log}."
                if once:
                    raise CommandError(verdict)
                self.stderr.write(verdict)
            if not once:
                self.console.print(display.invitation(self.services, password))
                self.show_changes()

    def show_progress(self) -> None:
        started = time.monotonic()
        with ExitStack() as stack:
            stack.callback(self.console.line)
            live = stack.enter_context(Live(console=self.console, refresh_per_second=10))
            while True:
                self.look(self.stories)
                seconds = time.monotonic() - started
                final = all(story.is_over for story in self.stories) or seconds > PATIENCE_SECONDS
                live.update(display.progress(self.stories, self.services, seconds, final=final))
                if final:
                    break
                time.sleep(0.2)

    def show_changes(self) -> None:
        """Follow the flows that are left, as you move them on in the admin."""
        while True:
            live = [story for story in self.stories if story.instance.is_live]
            before = [display.change(story) for story in live]
            time.sleep(1)
            self.look(live)
            for story, old in zip(live, before, strict=True):
                if (new := display.change(story)) != old:
                    self.console.print(new)

    def look(self, watched: list[Story]) -> None:
        if self.services.workers.poll() is not None:
            raise CommandError(f"qcluster has stopped. Its log is {self.services.worker_log}.")
        for story in watched:
            story.look()
