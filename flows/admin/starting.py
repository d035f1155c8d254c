"""The action that starts a process for the records selected in their own admin."""

from __future__ import annotations

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db.models import Max, Q, QuerySet
from django.http import HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _
from django.utils.translation import ngettext, ngettext_lazy

from errorcodes import EngineError
from flows.admin import bulk, record_flows
from flows.admin.base import Viewer
from flows.admin.paging import LARGEST_ID, number
from flows.db.primary import atomic
from flows.models import ProcessDefinition, ProcessInstance
from flows.models.instances import LIVE
from flows.operations import definitions, starting
from flows.operations.base import Result
from flows.operations.permissions import START

_OUTCOME = ngettext_lazy("Queued %(number)s start.", "Queued %(number)s starts.", "count")


class StartForm(forms.Form):
    count = forms.IntegerField(min_value=0, widget=forms.HiddenInput)
    #: The highest record id (if ids are serial) and the highest instance id when the confirmation was shown.
    highest = forms.IntegerField(required=False, min_value=-LARGEST_ID, max_value=LARGEST_ID, widget=forms.HiddenInput)
    newest = forms.IntegerField(min_value=0, max_value=LARGEST_ID, widget=forms.HiddenInput)

    def __init__(self, data: Any, names: list[str], **options: Any) -> None:
        super().__init__(data, **options)
        choices = [(name, name) for name in names]
        self.fields["process"] = forms.ChoiceField(label=_("Process"), choices=choices)


def start(viewer: Viewer, records: QuerySet[Any]) -> HttpResponse | None:
    viewer.require(START)
    request, meta = viewer.request, records.model._meta
    names = [
        definition.name
        for definition in ProcessDefinition.objects.current().filter(enabled=True).order_by("name")
        if definition.graph.record and issubclass(records.model, definition.graph.record.model)
    ]
    if not names:
        viewer.say(_("No process that is switched on runs over %s.") % meta.verbose_name_plural, messages.WARNING)
        return None
    if "newest" in request.POST and (form := StartForm(request.POST, names)).is_valid():
        return _start(viewer, records, **form.cleaned_data)
    count = records.count()
    counted = {
        "count": count,
        "highest": records.aggregate(highest=Max("pk"))["highest"] if meta.auto_field else None,
        "newest": ProcessInstance.objects.aggregate(newest=Max("pk"))["newest"] or 0,
    }
    title = ngettext("Start a process for %(number)s record?", "Start a process for %(number)s records?", count)
    carried = ("action", "select_across", ACTION_CHECKBOX_NAME)
    request.current_app = viewer.site.name
    context = {
        **viewer.site.each_context(request),
        "title": title % {"number": number(count)},
        "form": StartForm(None, names, initial=counted),
        "carried": [(name, value) for name in carried for value in request.POST.getlist(name)],
        "effect": _("A record that the process is already running for is left alone."),
        "button": _("Start"),
        "way_back": request.get_full_path(),
    }
    return TemplateResponse(request, "admin/flows/confirm.html", context)


def _start(
    viewer: Viewer, records: QuerySet[Any], *, process: str, count: int, highest: int | None, newest: int
) -> HttpResponse | None:
    if highest is not None and records.model._meta.auto_field:
        records = records.filter(pk__lte=highest)
    try:
        with atomic():
            # Lock the process, so that a second submission waits and then sees what the first has started.
            definitions.lock(process)
            if (matching := records.count()) > count:
                return bulk.ask_again(viewer)
            running = record_flows.instances_over(records.model).filter(
                Q(state__in=LIVE) | Q(pk__gt=newest), process=process
            )
            busy = record_flows.having(records.model._base_manager.all(), running)
            result = Result(starting.start_many(process, records.exclude(pk__in=busy.values("pk")), by=viewer.user))
    except EngineError as error:
        viewer.say_refused(error)
        return None
    if matching > result.done:
        result.skipped[_("%s has already been started for it.") % process] = matching - result.done
    bulk.show_result(viewer, result, _OUTCOME)
    return None
