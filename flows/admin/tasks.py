"""The inbox, and a task's form. Being assigned a task is all the permission that it takes."""

from __future__ import annotations

from typing import Any

from django import forms
from django.contrib.admin.utils import display_for_field
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from errorcodes import EngineError
from flows.admin import paging, records
from flows.admin.base import Viewer, refusal_text
from flows.admin.paging import Total
from flows.admin.wording import as_words
from flows.language.graph import Form, Path
from flows.models import UserTask
from flows.operations import tasks
from flows.operations.permissions import VIEW_TASKS
from flows.operations.records import last_known
from flows.records.rows import Rows

_PEOPLE = ("assignee", "group", "claimed_by")


def inbox(viewer: Viewer) -> HttpResponse:
    sees_all = viewer.may(VIEW_TASKS)
    shows_all = sees_all and "all" in viewer.request.GET
    rows = UserTask.objects.open() if shows_all else UserTask.objects.inbox(viewer.user)
    page = paging.page_of(viewer.request, rows.select_related(*_PEOPLE), oldest_first=True)
    return viewer.render(
        "inbox",
        "usertask",
        _("Inbox"),
        rows=records.instances_of(viewer, page.rows),
        page=page,
        total=Total.of(rows, 10_000),
        sees_all=sees_all,
        shows_all=shows_all,
    )


class TaskForm(forms.Form):
    def __init__(self, data: Any, declared: Form | None, record: Model | None) -> None:
        super().__init__(data)
        for column in declared.editable if declared and record else ():
            # `show_hidden_initial` posts the shown value too, so an untouched field cannot undo a newer edit.
            field = column.formfield(initial=getattr(record, column.attname), show_hidden_initial=True)
            if field is None:
                continue
            if type(field) is forms.DateField:
                field.widget = forms.DateInput({"type": "date"}, format="%Y-%m-%d")
            elif isinstance(field.widget, forms.Textarea):
                field.widget.attrs["rows"] = 4
            self.fields[column.name] = field

    @property
    def changes(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in self.changed_data}


def detail(viewer: Viewer, object_id: int) -> HttpResponse:
    task = get_object_or_404(UserTask.objects.select_related("instance__definition", *_PEOPLE), pk=object_id)
    is_theirs = UserTask.objects.assigned_to(viewer.user).filter(pk=task.pk).exists()
    is_posted = viewer.request.method == "POST"
    if not is_theirs and (is_posted or not viewer.may(VIEW_TASKS)):
        raise PermissionDenied
    link = records.links(viewer, [task.instance])[task.instance_id]
    may_work = is_theirs and task.state == UserTask.State.OPEN
    # Show the record's fields to the assignee while the task is open, and to anyone who may view the record.
    declared, record = task.form, last_known(task.instance) if may_work or link.is_visible else None
    may_complete = may_work and task.claimed_by_id in (None, viewer.user.pk)
    is_completing = is_posted and "claim" not in viewer.request.POST
    form = TaskForm(viewer.request.POST if is_completing else None, declared, record if may_complete else None)
    if is_posted and (response := _complete(viewer, task, form) if is_completing else _claim(viewer, task)):
        return response
    shown = [path for path in declared.fields.values() if not _is_edited(path, form)] if declared and record else []
    if not may_work:
        shown = [path for path in shown if all(records.may_view(viewer, hop.related_model) for hop in _hops(path))]
    rows = Rows()
    return viewer.render(
        "task",
        "usertask",
        as_words(task.step),
        task=task,
        record=link,
        facts=[_fact(rows, record, path) for path in shown],
        form=form,
        choices=declared.actions if declared else (),
        may_complete=may_complete,
        may_release=may_work and task.claimed_by_id and (may_complete or getattr(viewer.user, "is_superuser", False)),
    )


def _complete(viewer: Viewer, task: UserTask, form: TaskForm) -> HttpResponse | None:
    if not form.is_valid():
        return None
    try:
        done = tasks.complete_task(task, viewer.user, viewer.request.POST.get("flows-action"), form.changes)
    except tasks.InvalidValues as refusal:
        for name, problems in refusal.errors.items():
            form.add_error(name if name in form.fields else None, forms.ValidationError(problems))
        return None
    except EngineError as refusal:
        if UserTask.objects.open().filter(pk=task.pk).exists():
            form.add_error(None, refusal_text(refusal))
            return None
        viewer.say_refused(refusal)
    else:
        viewer.say(_("Completed: %s.") % ", ".join(map(as_words, filter(None, [done.step, done.action]))))
    return HttpResponseRedirect(viewer.url("usertask_changelist"))


def _claim(viewer: Viewer, task: UserTask) -> HttpResponse:
    try:
        (tasks.claim_task if viewer.request.POST["claim"] == "take" else tasks.release_task)(task, viewer.user)
    except EngineError as refusal:
        viewer.say_refused(refusal)
    return HttpResponseRedirect(viewer.request.path)


def _is_edited(path: Path, form: TaskForm) -> bool:
    return len(path) == 1 and path[0].name in form.fields


def _hops(path: Path) -> list[Any]:
    return [column for column in path if column.is_relation]


def _fact(rows: Rows, record: Model | None, path: Path) -> dict[str, Any]:
    value: Any = record
    for column in path:
        if value is not None:
            value = rows.follow(value, column) if column.is_relation else getattr(value, column.name)
    label = capfirst(" · ".join(str(column.verbose_name) for column in path))
    if isinstance(value, Model):
        return {"label": label, "value": records.name(value)}
    if isinstance(value, bool):
        return {"label": label, "value": _("Yes") if value else _("No")}
    return {"label": label, "value": display_for_field(value, path[-1], "-")}
