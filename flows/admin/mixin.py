"""`FlowAdminMixin`: a record's flows, shown in the record's own admin."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.forms import Media
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html_join
from django.utils.translation import gettext_lazy as _

from errorcodes import coded
from flows.admin import positions, record_flows, starting
from flows.admin.base import ModelAdmin, Viewer
from flows.db.primary import atomic
from flows.exceptions import DeleteRefused
from flows.forms import locking
from flows.forms.merging import merging
from flows.hooks.deletes import refusal
from flows.models import ProcessInstance
from flows.operations.permissions import RETRY, START, VIEW_INCIDENTS, VIEW_INSTANCES

if TYPE_CHECKING:
    _Base = ModelAdmin
else:
    _Base = object

_MOST_IN_PANEL = 10


class FlowAdminMixin(_Base):
    """Adds a column, a filter, a panel and a start action to a ModelAdmin. List it before ModelAdmin."""

    #: Fields that flows write, and that people may edit all the same.
    flow_editable_fields: tuple[str, ...] | list[str] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.actions is not None and "start_flow" not in self.actions:
            self.actions = [*self.actions, "start_flow"]

    @property
    def media(self) -> Any:
        return super().media + Media(css={"all": ["flows/parts.css"]})

    def get_list_display(self, request: HttpRequest) -> Any:
        columns = list(super().get_list_display(request))
        return columns if "flow_state" in columns else [*columns, "flow_state"]

    def get_list_filter(self, request: HttpRequest) -> Any:
        return [*super().get_list_filter(request), record_flows.FlowStateFilter]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        record_flows.attach(self.model, changelist.result_list)
        return changelist

    @admin.display(description=_("flow"))
    def flow_state(self, record: Model) -> str:
        latest = record_flows.latest(record)
        pills = format_html_join(
            " ",
            '<span class="flows-pill is-{}" title="{}">{}{}</span>',
            ((i.activity, i.process, f"{i.process}: " * (len(latest) > 1), i.get_activity_display()) for i in latest),
        )
        return pills or self.get_empty_value_display()

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return list(dict.fromkeys([*super().get_readonly_fields(request, obj), *self._locked_in_form(request, obj)]))

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        # Remove duplicates: a locked field is both in the form and read-only, so the admin lists it twice.
        fields = list(super().get_fields(request, obj))
        return [name for index, name in enumerate(fields) if name not in fields[:index]]

    def get_prepopulated_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        locked = self._locked_in_form(request, obj)
        return {
            name: sources
            for name, given in super().get_prepopulated_fields(request, obj).items()
            if name not in locked and (sources := [source for source in given if source not in locked])
        }

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, change, **kwargs)
        return self._locking(request, form, self._locked_in_form(request, obj), self.form)

    def get_changelist_formset(self, request: HttpRequest, **kwargs: Any) -> Any:
        locked = [name for name in self._locked(request, adding=False) if name in self.list_editable]
        kwargs["exclude"] = [*(kwargs.get("exclude") or ()), *locked]
        formset: Any = super().get_changelist_formset(request, **kwargs)
        formset.form = self._locking(request, formset.form, locked, formset.form)
        return formset

    def get_formsets_with_inlines(self, request: HttpRequest, obj: Any = None) -> Any:
        for formset, inline in super().get_formsets_with_inlines(request, obj):
            yield type(formset.__name__, (formset,), {"form": merging(formset.form)}), inline

    def _locked(self, request: HttpRequest, *, adding: bool) -> list[str]:
        written = record_flows.written_fields(request, self.model, adding=adding)
        return [name for name in written if name not in self.flow_editable_fields]

    def _locked_in_form(self, request: HttpRequest, obj: Any) -> list[str]:
        # Do not lock excluded fields: the admin shows every read-only field, even an excluded one.
        hidden = self.get_exclude(request, obj) or getattr(getattr(self.form, "_meta", None), "exclude", None) or ()
        return [name for name in self._locked(request, adding=obj is None) if name not in hidden]

    def _locking(self, request: HttpRequest, form: Any, names: list[str], declaring: Any) -> Any:
        fields = {
            name: declaring.declared_fields.get(name) or self.formfield_for_dbfield(column, request)
            for column in self.opts.concrete_fields
            if (name := column.name) in names
        }
        return merging(locking.with_locked_fields(form, {name: field for name, field in fields.items() if field}))

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        response: Any = super().render_change_form(request, context, *args, **kwargs)
        record = context.get("original")
        if record is None or context.get("is_popup") or not self.admin_site.is_registered(ProcessInstance):
            return response
        viewer = Viewer(self.admin_site, request)
        newest = ProcessInstance.objects.for_record(record).select_related("definition").defer("vars", "memory")
        instances = list(newest.order_by("-pk")[:_MOST_IN_PANEL])
        here, endings = positions.of(viewer, instances), positions.error_endings(viewer, instances)
        response.context_data |= {
            # Our template extends the one that the ModelAdmin would have used, and adds the panel.
            "flows_form_template": response.resolve_template(response.template_name),
            "flows_panel": [
                {"instance": instance, "positions": here[instance.pk], "ending": endings.get(instance.pk)}
                for instance in instances
            ],
            "flows_hides_causes": not viewer.may(VIEW_INCIDENTS, VIEW_INSTANCES, RETRY),
        }
        response.template_name = "admin/flows/record_form.html"
        return response

    def has_start_flow_permission(self, request: HttpRequest) -> bool:
        return Viewer(self.admin_site, request).may(START)

    @admin.action(permissions=["start_flow"], description=_("Start a process for the selected %(verbose_name_plural)s"))
    def start_flow(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse | None:
        return starting.start(Viewer(self.admin_site, request), queryset)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        for record in objs:
            if refused := refusal(record):
                raise coded(refused)
        return super().get_deleted_objects(objs, request)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        with atomic():
            super().delete_queryset(request, queryset)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        page = request.path.removesuffix("delete/") + "change/"
        return self._telling_refusals(super().delete_view, page, request, *args, **kwargs)

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # Django validates an edited list outside any transaction, where its rows could not be held until the save.
        with atomic() if "_save" in request.POST else nullcontext():
            return self._telling_refusals(super().changelist_view, request.get_full_path(), request, *args, **kwargs)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._telling_refusals(super().changeform_view, request.get_full_path(), request, *args, **kwargs)

    def _telling_refusals(
        self, view: Callable[..., HttpResponse], page: str, request: HttpRequest, /, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        try:
            return view(request, *args, **kwargs)
        except DeleteRefused as error:
            Viewer(self.admin_site, request).say_refused(error)
            return HttpResponseRedirect(page)
