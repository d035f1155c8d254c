"""`flows publish`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from django.core.management.base import CommandError

from flows.db.primary import atomic
from flows.management.subcommands.base import Subcommand
from flows.management.terminal import Terminal, counted
from flows.models import ProcessDefinition
from flows.operations import definitions, files


def add_files(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="By default, those in each app's `processes` folder."
    )


def read_files(paths: list[Path], terminal: Terminal) -> list[files.DefinitionFile]:
    """Read definition files, and print each problem as `file:line:column`, which editors can jump to."""
    found = files.read(list({path.resolve(): path for path in paths}.values()) or None)
    for file in found:
        for problem in file.problems:
            terminal.say(f"{file.path}:{problem.line}:{problem.column}: error: {problem.message}", "red")
    return found


class Publish(Subcommand):
    help = "Publish each process whose text in its file has changed, all or none."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_files(parser)
        parser.add_argument(
            "--force", action="store_true", help="Publish an unchanged file over a version published another way."
        )

    def run(self, options: Namespace, terminal: Terminal) -> None:
        found = read_files(options.files, terminal)
        if problems := sum(len(file.problems) for file in found):
            raise CommandError(f"Nothing was published: found {counted(problems, 'problem')}.")
        if not found:
            terminal.say("No app has a definition file in its `processes` folder.")
        processes = [(process, file.path.name) for file in found for process in file.processes]
        with atomic():
            earlier = set(ProcessDefinition.objects.current().values_list("pk", flat=True))
            files.publish_files([file.path for file in found])
            if options.force:
                for process, file_name in processes:
                    definitions.publish_process(process, by=file_name)
        for process, _ in processes:
            current = definitions.find(process.name)
            if current.pk not in earlier:
                terminal.say(f"Published {current}{'' if current.enabled else ', which is switched off'}.", "green")
            elif current.source == process.source:
                terminal.say(f"{current} is unchanged.")
            else:
                author = current.published_by or "the application"
                terminal.say(
                    f"{current}, published by {author}, stands until its file changes. --force replaces it.", "yellow"
                )
