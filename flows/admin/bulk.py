"""Confirms an action with its exact count, applies it to what was counted, and says what came of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Count, Max, QuerySet
from django.http import HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from errorcodes import EngineError
from flows.admin import causes, records
from flows.admin.actions import ACTIONS, UNDOING, Action
from flows.admin.base import Viewer
from flows.admin.paging import LARGEST_ID, number
from flows.admin.selection import BadSelection, Selection, refusing_bad_selections
from flows.db import clock
from flows.models import ProcessInstance
from flows.operations import undoable
from flows.operations.actions import CANCEL, once_per_instance
from flows.operations.base import REASON_LENGTH, Progress, Result
from flows.operations.permissions import VIEW_INCIDENTS, VIEW_INSTANCES

_SHOWN = 5
_LATEST_MOMENT = 2**35


class ReasonForm(forms.Form):
    reason = forms.CharField(
        label=gettext_lazy("Reason"), required=False, max_length=REASON_LENGTH, widget=forms.Textarea({"rows": 2})
    )


class Confirmation(ReasonForm):
    """A form that records what was counted, so that rows which only matched later are not acted on."""

    count = forms.IntegerField(min_value=0, widget=forms.HiddenInput)
    highest = forms.IntegerField(min_value=0, max_value=LARGEST_ID, widget=forms.HiddenInput)
    moment = forms.FloatField(min_value=0, max_value=_LATEST_MOMENT, widget=forms.HiddenInput)

    def rows(self, selection: Selection) -> QuerySet[Any]:
        return selection.as_counted(self.cleaned_data["highest"], self.cleaned_data["moment"])


def count_now(rows: QuerySet[Any]) -> dict[str, Any]:
    """Count the rows, and return the initial values for a Confirmation form."""
    clock.read()
    moment = clock.now()
    counted = rows.aggregate(count=Count("*"), highest=Max("pk"))
    return {"count": counted["count"], "highest": counted["highest"] or 0, "moment": moment}


@refusing_bad_selections
def act(viewer: Viewer) -> HttpResponse:
    action = ACTIONS.get(viewer.request.GET.get("action", ""))
    if action:
        viewer.require(action.does.permission)
    selection = Selection.chosen(viewer)
    if action is None or action.does not in selection.listing.actions:
        raise BadSelection(_("That action does not apply to this list."))
    selection.for_action(action.does)
    if viewer.request.method == "POST":
        form = Confirmation(viewer.request.POST)
        if form.is_valid():
            return _carry_out(viewer, action, selection, form)
        if "count" not in form.cleaned_data or form.errors.keys() - {"reason"}:
            return HttpResponseRedirect(viewer.request.get_full_path())
        count = form.cleaned_data["count"]
    else:
        counted = count_now(once_per_instance(action.does, selection.rows()))
        form, count = Confirmation(initial=counted), counted["count"]
    if not count:
        viewer.say(_("There is nothing there that this applies to."), messages.INFO)
        return viewer.go_back()
    question = action.question % {"count": count, "number": number(count)}
    section = "processinstance" if selection.model is ProcessInstance else "incident"
    return viewer.render(
        "confirm",
        section,
        question,
        form=form,
        effect=action.effect,
        button=action.title,
        is_drastic=action.is_drastic,
        **_undo_choice(action, selection),
        **_examples(viewer, action, selection, count),
    )


def _carry_out(viewer: Viewer, action: Action, selection: Selection, form: Confirmation) -> HttpResponse:
    rows = once_per_instance(action.does, form.rows(selection))
    options = {"undo": True} if action.does is CANCEL and "undo" in viewer.request.POST else {}

    def operate(progress: Progress) -> Result:
        return action.does.run(rows, by=viewer.user, reason=form.cleaned_data["reason"], progress=progress, **options)

    return apply(viewer, rows, form.cleaned_data["count"], operate, UNDOING if options else action.outcome)


def _undo_choice(action: Action, selection: Selection) -> dict[str, Any]:
    """For a cancel that could undo, the steps that would otherwise stay done."""
    left = undoable.left_done(selection.rows()) if action.does is CANCEL else None
    return {} if left is None else {"offers_undo": True, "left_done": sorted(left.items())}


def apply(
    viewer: Viewer, rows: QuerySet[Any], counted: int, operate: Callable[[Progress], Result], outcome: Any
) -> HttpResponse:
    matching = rows.count()
    if matching > counted:
        return ask_again(viewer)
    chunks: list[int] = []
    try:
        result = operate(chunks.append)
    except EngineError as error:
        viewer.say_refused(error)
        if chunks:
            viewer.say(_("It stopped after %s. The rest were left alone.") % number(sum(chunks)), messages.WARNING)
        return viewer.go_back()
    if matching < counted:
        result.skipped[_("It has changed since it was counted.")] += counted - matching
    show_result(viewer, result, outcome)
    return viewer.go_back()


def ask_again(viewer: Viewer) -> HttpResponse:
    viewer.say(_("More match now than you confirmed, so nothing was done."), messages.WARNING)
    return HttpResponseRedirect(viewer.request.get_full_path())


def show_result(viewer: Viewer, result: Result, outcome: Any) -> None:
    if result.done:
        viewer.say(outcome % {"count": result.done, "number": number(result.done)})
    for why, count in result.skipped.most_common():
        text = ngettext("Left %(number)s alone: %(why)s", "Left %(number)s alone: %(why)s", count)
        viewer.say(text % {"number": number(count), "why": why}, messages.WARNING)


def _examples(viewer: Viewer, action: Action, selection: Selection, count: int) -> dict[str, Any]:
    of_instances = selection.model is ProcessInstance
    if not viewer.may(VIEW_INSTANCES if of_instances else VIEW_INCIDENTS):
        return {}
    first = list(once_per_instance(action.does, selection.rows()).order_by("-pk")[:_SHOWN])
    if of_instances:
        links, groups = list(records.links(viewer, first).values()), []
    else:
        links, groups = [row.record_link for row in records.instances_of(viewer, first)], causes.of(selection, _SHOWN)
    return {"examples": links, "others": max(count - len(links), 0), "causes": groups}
