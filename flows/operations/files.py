"""Definitions that ship as files, in each app's `processes` folder."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from django.apps import apps

from errorcodes import assign_codes
from flows import language
from flows.exceptions import DefinitionError, Problem
from flows.language.graph import Process
from flows.models import ProcessDefinition, PublishedFile
from flows.models.base import atomic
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
    homes: dict[str, Path] = {}
    for path in discover() if paths is None else paths:
        try:
            processes = language.parse(language.read_file(path))
        except DefinitionError as error:
            files.append(DefinitionFile(path, [], error.problems))
            continue
        repeated = [process.name for process in processes if homes.setdefault(process.name, path) != path]
        problems = [
            Problem(line=1, column=1, process=name, message=f"{homes[name]} also defines {name}. Rename one of them.")
            for name in repeated
        ]
        files.append(DefinitionFile(path, processes, problems))
    return files


@assign_codes()
def publish_files(paths: list[Path] | None = None) -> list[ProcessDefinition]:
    """Publish each process whose text in its file has changed, all or none, and return those.

    A version that was published some other way stands until the file changes again.
    """
    files = read(paths)
    if problems := [replace(p, message=f"{file.path}: {p.message}") for file in files for p in file.problems]:
        raise DefinitionError(problems)
    published = []
    with atomic():
        for file in files:
            for process in file.processes:
                seen, _ = PublishedFile.objects.select_for_update().get_or_create(process=process.name)
                if seen.digest != (digest := digest_of(process.source)):
                    published.append(definitions.publish_process(process, by=file.path.name))
                    seen.digest = digest
                    seen.save()
    return published
