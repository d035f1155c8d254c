"""Moves the instances of one version to a newer one, with a map of steps and a dry run."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from django import forms
from django.db.models import Count
from django.http import HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext_lazy

from errorcodes import EngineError
from flows.admin import bulk
from flows.admin.base import Viewer
from flows.admin.selection import BadSelection, Selection, refusing_bad_selections
from flows.models import ProcessDefinition, ProcessInstance, Token
from flows.models.fields import NAME_LENGTH
from flows.operations import migration
from flows.operations.actions import migration_targets
from flows.operations.base import Progress
from flows.operations.permissions import MIGRATE

# The most steps that the form offers to map. Django refuses a form with over a thousand fields.
_MOST_MAPPED = 500
_EXAMPLES = 5
_OUTCOME = ngettext_lazy(
    "Migrated %(number)s instance. If it was stalled, it still needs a retry.",
    "Migrated %(number)s instances. Those that were stalled still need a retry.",
    "count",
)


class MigrationForm(bulk.Confirmation):
    def __init__(self, *args: Any, versions: list[int], steps: list[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.steps = steps
        choices = [(version, _("Version %s") % version) for version in versions]
        self.fields["version"] = forms.TypedChoiceField(label=_("Move to"), choices=choices, coerce=int)
        for step in steps:
            widget = forms.TextInput({"list": "flows-steps", "placeholder": _("the same name")})
            self.fields[f"step-{step}"] = forms.CharField(
                label=step, required=False, max_length=NAME_LENGTH, widget=widget
            )

    @property
    def renames(self) -> dict[str, str]:
        return {step: new for step in self.steps if (new := self.cleaned_data[f"step-{step}"])}


@refusing_bad_selections
def migrate(viewer: Viewer) -> HttpResponse:
    viewer.require(MIGRATE)
    selection = Selection.chosen(viewer)
    old = ProcessDefinition.objects.filter(pk=selection.filters.get("definition", 0), is_current=False).first()
    if old is None or selection.model is not ProcessInstance:
        raise BadSelection(_("Choose the instances of one earlier version to migrate."))
    selection.targets = migration_targets
    newer = list(ProcessDefinition.objects.filter(name=old.name, version__gt=old.version).order_by("-version"))
    tokens = Token.objects.filter(instance__in=selection.rows())
    occupied = dict(tokens.values_list("step").annotate(total=Count("*")))
    latest = newer[0].graph.steps
    steps = sorted(old.graph.steps, key=lambda step: (step not in occupied, step in latest))[:_MOST_MAPPED]
    is_posted = viewer.request.method == "POST"
    form = MigrationForm(
        viewer.request.POST if is_posted else None,
        initial=None if is_posted else bulk.count_now(selection.rows()),
        versions=[definition.version for definition in newer],
        steps=steps,
    )
    preview = None
    if form.is_valid():
        rows, given = form.rows(selection), form.cleaned_data

        def operate(progress: Progress | None = None, *, dry_run: bool = False) -> migration.MigrationResult:
            options = {"version": given["version"], "steps": form.renames, "reason": given["reason"]}
            return migration.migrate(rows, dry_run=dry_run, by=viewer.user, progress=progress, **options)

        target = next(definition for definition in newer if definition.version == given["version"])
        for step, new in form.renames.items():
            if new not in target.graph.steps:
                form.add_error(
                    f"step-{step}", _("%(version)s has no step named “%(step)s”.") % {"version": target, "step": new}
                )
        if not form.errors and "migrate" in viewer.request.POST:
            return bulk.apply(viewer, rows, given["count"], operate, _OUTCOME)
        try:
            preview = None if form.errors else _dry_run_summary(operate(dry_run=True))
        except EngineError as error:
            viewer.say_refused(error)
    mapped = [
        {"field": form[f"step-{step}"], "paths": occupied.get(step, 0), "is_gone": step not in latest} for step in steps
    ]
    for row in mapped:
        row["matters"] = row["paths"] or row["is_gone"] or row["field"].value()
    return viewer.render(
        "migrate",
        "processdefinition",
        _("Migrate from %s") % old,
        form=form,
        count=getattr(form, "cleaned_data", form.initial).get("count", 0),
        mapped=mapped,
        new_steps=latest,
        preview=preview,
    )


def _dry_run_summary(result: migration.MigrationResult) -> dict[str, Any]:
    examples = defaultdict(list)
    for pk, why in result.refused.items():
        examples[why].append(pk)
    refusals = [
        {"why": why, "count": count, "examples": examples[why][:_EXAMPLES]}
        for why, count in result.skipped.most_common()
    ]
    return {"movable": result.done, "refusals": refusals}
