from datetime import timedelta
from types import ModuleType

import pytest
from django import forms
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.urls import path, reverse

import flows
from flows.admin import FlowAdminMixin
from flows.models import ProcessInstance
from flows.testing import advance
from tests.admin import scenes
from tests.admin.pages import confirm, hidden, said, text
from tests.shop.models import Account, CreditNote, Invoice, InvoiceProxy, Tenant
from tests.support import fresh, publish

INVOICES = "/admin/shop/invoice/"


def page_of(record):
    return reverse(f"admin:shop_{record._meta.model_name}_change", args=[record.pk])


def test_the_column_and_the_filter_show_the_flows_state(shop, admin_client):
    scenes.invoices(2)
    stuck = scenes.mail_outage(shop, 1)
    Invoice.objects.create()
    page = text(admin_client.get(INVOICES, {"_facets": "True"}))
    assert "Sent to customer completed" in page and "Draft stalled" in page and "Completed (2)" in page
    assert list(admin_client.get(INVOICES, {"flow_state": "stalled"}).context["cl"].result_list) == stuck


@pytest.mark.parametrize(("model", "values"), [(Tenant, [{}, {}]), (Account, [{"code": "a-1"}, {"code": "b"}])])
def test_keys_of_any_kind_are_filtered_and_started(db, admin_client, model, values):
    publish("hold wait: after: P1D", head=f"record: {model.__name__}")
    first, second = (model.objects.create(**given) for given in values)
    flows.start("Flow", first)
    address = f"/admin/shop/{model._meta.model_name}/"
    assert list(admin_client.get(address, {"flow_state": "running"}).context["cl"].result_list) == [first]
    asked = admin_client.post(address, {"action": "start_flow", "index": 0, "_selected_action": [first.pk, second.pk]})
    response = admin_client.post(address, hidden(asked) | {"process": "Flow"}, follow=True)
    assert said(response) == ["Queued 1 start.", "Left 1 alone: Flow has already been started for it."]


def test_the_panel_has_the_cause_and_a_retry(shop, staff):
    (invoice,) = scenes.mail_outage(shop, 1)
    clerk, operator = staff("view_invoice"), staff("view_invoice", "retry_incident")
    seen = text(clerk.get(page_of(invoice)))
    assert "Stalled at mailCustomer" in seen and "Connection refused" not in seen and "Retry now" not in seen
    page = operator.get(page_of(invoice))
    assert "Connection refused" in text(page)
    (button,) = page.context["flows_panel"][0]["positions"][0].buttons
    response = confirm(operator, button["url"])()
    assert said(response) == ["Queued 1 retry."] and response.request["PATH_INFO"] == page_of(invoice)


def test_the_panel_offers_to_run_again_after_an_error_route(shop, admin_client):
    shop.down = {"tax"}
    (invoice,) = scenes.invoices(1)
    advance(timedelta(minutes=45))
    page = admin_client.get(page_of(invoice))
    assert "Took an error route from registerTax TimeoutError" in text(page)
    (button,) = page.context["flows_panel"][0]["ending"]["buttons"]
    assert said(confirm(admin_client, button["url"])()) == ["Queued 1 instance to run again."]


def test_what_flows_write_is_read_only(invoice, admin_client):
    publish("stamp: setField: reference, value: done")
    posted = {"number": "B-2", "total": 5, "status": "paid", "reference": "x", "failure_message": "x"}
    admin_client.post(page_of(invoice), posted)
    stored = fresh(invoice)
    assert (stored.number, stored.status, stored.reference, stored.failure_message) == ("B-2", "draft", "", "")
    admin_client.post(f"{INVOICES}add/", posted | {"number": "C-3"})
    assert Invoice.objects.values_list("status", "reference").get(number="C-3") == ("draft", "x")


@pytest.mark.parametrize("model", [Invoice, InvoiceProxy, CreditNote])
def test_fields_can_be_opened_and_excluded_ones_stay_hidden(db, rf, admin_user, model):
    class Admin(FlowAdminMixin, admin.ModelAdmin):
        flow_editable_fields = ["status"]
        exclude = ["failure_message"]

    request = rf.get("/")
    request.user = admin_user
    assert Admin(model, admin.site).get_readonly_fields(request, model()) == ["failure_code", "delivery"]


def test_the_start_action_starts_what_it_counted_once(db, staff):
    publish("work: delegate: noop")
    made = [Invoice.objects.create() for _ in range(3)]
    asking = {"action": "start_flow", "index": 0, "select_across": 1, "_selected_action": made[0].pk}
    staff("view_invoice", "delete_invoice").post(INVOICES, asking | {"process": "Flow", "count": 3, "newest": 0})
    assert not ProcessInstance.objects.exists()
    starter = staff("view_invoice", "start_processinstance")
    asked = starter.post(INVOICES, asking)
    assert "Start a process for 3 records?" in text(asked)
    Invoice.objects.create()
    for expected in ("Queued 3 starts.", "Left 3 alone: Flow has already been started for it."):
        assert said(starter.post(INVOICES, hidden(asked) | {"process": "Flow"}, follow=True)) == [expected]
        advance()
    assert ProcessInstance.objects.count() == 3


def test_a_refused_delete_is_a_message(invoice, admin_client):
    publish("hold wait: after: P1D", head="record: Invoice\nwhenDeleted: refuse")
    instance = flows.start("Flow", invoice)
    many = {"action": "delete_selected", "_selected_action": invoice.pk, "post": "yes"}
    for address, data in ((f"{INVOICES}{invoice.pk}/delete/", {"post": "yes"}), (INVOICES, many)):
        response = admin_client.post(address, data, follow=True)
        assert said(response) == ["This invoice cannot be deleted while Flow is running for it. (code 12)"]
    assert Invoice.objects.exists() and not LogEntry.objects.exists()
    flows.cancel(instance)
    admin_client.post(f"{INVOICES}{invoice.pk}/delete/", {"post": "yes"})
    assert not Invoice.objects.exists()


@pytest.fixture
def own_admin(settings):
    """Serves invoices from an admin with these options."""

    def serve(**options):
        site, urls = admin.AdminSite(name="own"), ModuleType("urls")
        site.register(Invoice, type("Admin", (FlowAdminMixin, admin.ModelAdmin), options))
        urls.urlpatterns = [path("admin/", site.urls)]
        settings.ROOT_URLCONF = urls

    return serve


class ReferenceForm(forms.ModelForm):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.fields["reference"].required = True

    def clean(self):
        return self.cleaned_data | {"number": f"{self.cleaned_data['number']}{self.cleaned_data['reference']}"}


@pytest.mark.parametrize(
    ("options", "number"),
    [
        ({"prepopulated_fields": {"reference": ["number"]}}, "B-2"),
        ({"prepopulated_fields": {"number": ["reference"]}}, "B-2"),
        ({"form": ReferenceForm}, "B-2/kept"),
    ],
)
def test_publishing_a_setter_breaks_no_change_page(invoice, admin_client, own_admin, options, number):
    own_admin(fields=["number", "reference"], **options)
    Invoice.objects.update(reference="/kept")
    publish("stamp: setField: reference, value: done")
    page = admin_client.get(page_of(invoice))
    assert "/kept" in text(page) and "id_reference" not in page.context["prepopulated_fields_json"]
    admin_client.post(page_of(invoice), {"number": "B-2", "reference": "x"})
    assert Invoice.objects.values_list("number", "reference").get() == (number, "/kept")


def test_the_list_edits_nothing_that_flows_write(invoice, admin_client, own_admin):
    editable = ["number", "status", "failure_message"]
    own_admin(list_display=["pk", *editable], list_editable=editable)
    assert admin_client.get(INVOICES).context["cl"].formset[0]["status"].value() == "draft"
    row = {"form-0-id": invoice.pk, "form-0-number": "B-2", "form-0-status": "paid", "form-0-failure_message": "x"}
    admin_client.post(INVOICES, row | {"form-TOTAL_FORMS": 1, "form-INITIAL_FORMS": 1, "_save": 1})
    assert Invoice.objects.values_list(*editable).get() == ("B-2", "draft", "")
