"""Checks of the definition files that apps ship, and of the links in their mail."""

from __future__ import annotations

from collections.abc import Iterator

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.db.models import Model
from django.urls import NoReverseMatch, reverse

from flows.checks import options
from flows.language.graph import Link, Notify, Process
from flows.operations import files

_ADD_ADMIN = "Add django.contrib.admin to INSTALLED_APPS and admin.site.urls to the URLconf"


def shipped_files() -> Iterator[CheckMessage]:
    paths = files.discover()
    # Compiling a definition reads FLOWS, so wait until that setting has no mistakes.
    if not paths or any(options.mistakes()):
        return
    for file in files.read(paths):
        for problem in file.problems:
            yield Error(problem.message, obj=f"{file.path}:{problem.line}:{problem.column}", id="flows.E013")
        for process in file.processes:
            for step, message, hint in broken_links(process):
                yield Error(message, hint=hint, obj=f"{file.path}:{step.line}:1", id="flows.E014")


def broken_links(process: Process) -> Iterator[tuple[Notify, str, str]]:
    """Yield the step, a message and a hint for each link in a mail that has no page to lead to."""
    for step in process.steps_of(Notify).values():
        parts = (*step.subject, *step.body, *(step.html or ()))
        where = f"{step.name} of {process.name}"
        if Link.INBOX in parts and not _reverses("admin:flows_usertask_changelist"):
            message = f"{where} uses {{inboxUrl}}, but the site serves no inbox."
            yield step, message, f"{_ADD_ADMIN}, or build the link from {{appUrl}}."
        if Link.RECORD in parts and process.record and not _has_page(process.record.model):
            message = f"{where} uses {{recordUrl}}, but the site has no page for the record."
            yield step, message, f"{_ADD_ADMIN}, or give {process.record.model._meta.label} a get_absolute_url()."


def _has_page(model: type[Model]) -> bool:
    pages = (f"admin:{model._meta.app_label}_{model._meta.model_name}_change", "admin:flows_processinstance_change")
    return hasattr(model, "get_absolute_url") or any(_reverses(page, 1) for page in pages)


def _reverses(name: str, *args: object) -> bool:
    try:
        return bool(getattr(settings, "ROOT_URLCONF", None) and reverse(name, args=args))
    except NoReverseMatch:
        return False
