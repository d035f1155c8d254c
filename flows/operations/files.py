"""Definitions that ship as files, in each app's `processes` folder."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from django.apps import apps

from errorcodes import assign_codes
from flows import language
from flows.db.primary import atomic
from flows.exceptions import DefinitionError, Problem
from flows.language.graph import Process
from flows.models import ProcessDefinition, PublishedFile
from flows.models.graphs import digest_of
from flows.operations import definitions

SUFFIXES = (".yaml", ".yml", ".intent")


@dataclass(frozen=True)
class DefinitionFile:
    path: Path
    processes: list[Process]
    problems: list[Problem]


def discover() -> list[Path]:
    folders = (Path(app.path, "processes") for app in apps.get_app_configs())
    return [
        path
        for folder in folders
        if folder.is_dir()
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    ]


def read(paths: list[Path] | None = None) -> list[DefinitionFile]:
    """Check these files, or by default those of every app."""
    files: list[DefinitionFile] = []
    defined_in: dict[str, Path] = {}
    for path in discover() if paths is None else paths:
        try:
            processes = language.parse(language.read_file(path))
        except DefinitionError as error:
            files.append(DefinitionFile(path, [], error.problems))
            continue
        except OSError as error:
            files.append(DefinitionFile(path, [], [Problem(line=1, column=1, message=f"{error.strerror}.")]))
            continue
        repeated = [process.name for process in processes if defined_in.setdefault(process.name, path) != path]
        problems = [
            Problem(
                line=1, column=1, process=name, message=f"{defined_in[name]} also defines {name}. Rename one of them."
            )
            for name in repeated
        ]
        files.append(DefinitionFile(path, processes, problems))
    return files


@assign_codes()
def publish_files(paths: list[Path] | None = None) -> list[ProcessDefinition]:
    """Publish each process whose text in its file has changed, all or none, and return those.

    A version that was published some other way, or from a file outside the apps, stands until the app's file changes.
    """
    files = read(paths)
    if problems := [replace(p, message=f"{file.path}: {p.message}") for file in files for p in file.problems]:
        raise DefinitionError(problems)
    definitions.refresh_listeners()
    shipped = {path.resolve() for path in discover()}
    with atomic():
        return [
            definitions.publish_process(process, by=file.path.name)
            for file in files
            for process in file.processes
            if (_note_change(process) if file.path.resolve() in shipped else _differs_from_current(process))
        ]


def _note_change(process: Process) -> bool:
    """Store the digest of the process's text in its file, and return whether that has changed."""
    seen, _ = PublishedFile.objects.select_for_update().get_or_create(process=process.name)
    digest = digest_of(process.source)
    return bool(PublishedFile.objects.filter(pk=seen.pk).exclude(digest=digest).update(digest=digest))


def _differs_from_current(process: Process) -> bool:
    return not ProcessDefinition.objects.current().filter(name=process.name, source=process.source).exists()
