"""Edits a definition's text. A refusal keeps the text, and shows each problem at its line."""

from __future__ import annotations

from typing import Any

from django.contrib import messages
from django.db.models import Max
from django.http import HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from errorcodes import EngineError
from flows.admin.base import Viewer
from flows.admin.definitions import hunks
from flows.exceptions import DefinitionError, Problem
from flows.models import ProcessDefinition
from flows.operations import definitions
from flows.operations.permissions import PUBLISH

_BLANK = """processes:
  - name: NewProcess
    steps:
      - { name: pause, kind: wait, args: { after: PT1M } }
"""
_EXCERPT = 160


def edit(viewer: Viewer, object_id: int | None = None) -> HttpResponse:
    viewer.require(PUBLISH)
    base = None if object_id is None else get_object_or_404(ProcessDefinition, pk=object_id)
    # `seen` holds the versions that the user has been shown, which they may replace without a warning.
    context: dict[str, Any] = {"text": base.source if base else _BLANK, "seen": [base.pk] if base else []}
    if viewer.request.method == "POST":
        posted = viewer.request.POST
        text = context["text"] = posted.get("text", "").replace("\r\n", "\n")
        seen = context["seen"] = posted.getlist("seen")
        try:
            sources = {process.name: process.source for process in definitions.validate(text)}
            if "check" in posted:
                context |= {"is_valid": True, "hunks": _changes(sources)}
            elif unseen := _unseen(sources, seen):
                warning = _(
                    "This would replace %s, which you did not start from. Look at the changes, then publish again."
                )
                viewer.say(warning % ", ".join(map(str, unseen)), messages.WARNING)
                context |= {"hunks": _changes(sources), "seen": [definition.pk for definition in _current(sources)]}
            else:
                return _publish(viewer, text)
        except DefinitionError as error:
            lines = text.split("\n")
            context |= {"problems": [_located(problem, lines) for problem in error.problems]}
        except EngineError as error:
            viewer.say_refused(error)
    title = _("Edit %s") % base if base else _("New process")
    return viewer.render("editor", "processdefinition", title, definition=base, **context)


def _publish(viewer: Viewer, text: str) -> HttpResponse:
    newest = ProcessDefinition.objects.aggregate(newest=Max("pk"))["newest"] or 0
    published = definitions.publish(text, by=viewer.user)
    for definition in published:
        if definition.pk > newest:
            viewer.say(_("Published %s. Running instances stay on their version.") % definition)
        else:
            viewer.say(_("%s is unchanged.") % definition, messages.INFO)
    return HttpResponseRedirect(viewer.url("processdefinition_change", published[0].pk))


def _current(sources: dict[str, str]) -> list[ProcessDefinition]:
    return list(ProcessDefinition.objects.current().filter(name__in=sources))


def _unseen(sources: dict[str, str], seen: list[str]) -> list[ProcessDefinition]:
    """The current versions that publishing would replace, and that the user has not seen.

    Each is someone else's edit, or another process of the same name.
    """
    return [old for old in _current(sources) if str(old.pk) not in seen and old.source != sources[old.name]]


def _changes(sources: dict[str, str]) -> list[list[dict[str, Any]]]:
    return [hunk for old in _current(sources) for hunk in hunks(old.source, sources[old.name])]


def _located(problem: Problem, lines: list[str]) -> dict[str, Any]:
    line = lines[problem.line - 1] if 0 < problem.line <= len(lines) else ""
    column = max(problem.column - 1, 0)
    before, rest = line[max(column - _EXCERPT, 0) : column], line[column : column + _EXCERPT]
    word = rest.split(" ", 1)[0].rstrip(",:}]")
    return {
        "problem": problem,
        "pieces": problem.message.split("`"),
        "before": before.lstrip(),
        "word": word,
        "after": rest[len(word) :],
    }
