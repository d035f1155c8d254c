"""The page of breakers and pauses, and the confirmations for pausing, resuming, closing and switching."""

from __future__ import annotations

from django import forms
from django.contrib import messages
from django.http import Http404, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from errorcodes import EngineError
from flows.admin import limits
from flows.admin.base import VIEW_ANY, Viewer
from flows.admin.bulk import ReasonForm
from flows.admin.paging import number
from flows.models import Pause
from flows.operations import controls, definitions
from flows.operations.permissions import PAUSE, PUBLISH

_PERMISSIONS = {"pause": PAUSE, "resume": PAUSE, "close": PAUSE, "off": PUBLISH, "on": PUBLISH}


def listing(viewer: Viewer) -> HttpResponse:
    viewer.require(*VIEW_ANY, PAUSE)
    pauses = list(Pause.objects.order_by("process", "step", "breaker"))
    breakers = list(controls.breaker_statuses().values())
    return viewer.render(
        "breakers", "breaker", _("Breakers and pauses"), breakers=breakers, pauses=pauses, limits=limits.table()
    )


def control(viewer: Viewer) -> HttpResponse:
    query, posted = viewer.request.GET, viewer.request.POST if viewer.request.method == "POST" else None
    do = query.get("do", "")
    if do not in _PERMISSIONS:
        raise Http404
    viewer.require(_PERMISSIONS[do])
    scope = Pause(process=query.get("process", ""), step=query.get("step", ""), breaker=query.get("breaker", ""))
    form = ReasonForm(posted) if do == "pause" else forms.Form(posted)
    try:
        if do == "pause" and scope.process and not scope.step:
            steps = [(name, name) for name in definitions.find(scope.process).graph.steps]
            choices = [("", _("The whole process")), *steps]
            form.fields = {"step": forms.ChoiceField(label=_("Step"), choices=choices, required=False), **form.fields}
        if form.is_valid():
            scope.step = form.cleaned_data.get("step", scope.step)
            _throw(viewer, do, scope, form.cleaned_data.get("reason", ""))
            return viewer.go_back()
    except EngineError as error:
        viewer.say_refused(error)
        return viewer.go_back()
    question, button, effect = {
        "pause": (
            _("Pause %s?"),
            _("Pause"),
            _("Nothing that it covers is run, and no attempt is spent, until it is resumed. Calls under way finish."),
        ),
        "resume": (_("Resume %s?"), _("Resume"), _("The steps that have been waiting are queued at once.")),
        "close": (
            _("Close %s now?"),
            _("Close now"),
            _("Its steps are released without waiting for a probe. If they still fail, it opens again."),
        ),
        "off": (
            _("Switch off %s?"),
            _("Switch off"),
            _("It starts no new instance, and will not catch up on the records it misses. Running instances go on."),
        ),
        "on": (_("Switch on %s?"), _("Switch on"), _("It starts instances again, from now on.")),
    }[do]
    section = "breaker" if scope.breaker else "processdefinition"
    return viewer.render(
        "confirm", section, question % scope, form=form, effect=effect, button=button, is_drastic=do == "off"
    )


def _throw(viewer: Viewer, do: str, scope: Pause, reason: str) -> None:
    if do == "pause":
        controls.pause(scope.process, scope.step, breaker=scope.breaker, by=viewer.user, reason=reason)
        viewer.say(_("Paused %s.") % scope)
    elif do == "resume":
        controls.find_pause(scope.process, scope.step, breaker=scope.breaker)
        queued = controls.resume(scope.process, scope.step, breaker=scope.breaker, by=viewer.user)
        text = ngettext(
            "Resumed %(what)s, and queued %(number)s step.", "Resumed %(what)s, and queued %(number)s steps.", queued
        )
        viewer.say(text % {"what": scope, "number": number(queued)})
    elif do == "close":
        controls.close_breaker(scope.breaker, by=viewer.user)
        viewer.say(_("Closed %s. What it held is queued.") % scope)
    else:
        definitions.switch(scope.process, on=do == "on", by=viewer.user)
        text = _("Switched on %s.") if do == "on" else _("Switched off %s.")
        viewer.say(text % scope, messages.SUCCESS)
