"""A page of `FlowAdminMixin` that stays open in a real browser while flows write its record."""

from types import ModuleType

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User
from django.urls import path
from django.utils import timezone

import flows
from flows.admin import FlowAdminMixin
from flows.models import UserTask
from flows.testing import advance
from tests.admin.browser import backstage, browsing, needs_chromium
from tests.shop.models import Invoice, Payment, Recipient
from tests.support import fresh, publish

pytestmark = [needs_chromium, pytest.mark.django_db(transaction=True)]


class Payments(admin.TabularInline):
    model = Payment


class Recipients(admin.StackedInline):
    model = Recipient


class InvoiceAdmin(FlowAdminMixin, admin.ModelAdmin):
    flow_editable_fields = ["status"]
    list_display = ["id", "number", "status", "urgent"]
    list_editable = ["number", "status", "urgent"]
    ordering = ["id"]
    inlines = [Payments, Recipients]


@pytest.fixture
def clerk(settings):
    site, urls = admin.AdminSite(), ModuleType("urls")
    site.register(Invoice, InvoiceAdmin)
    urls.urlpatterns = [path("admin/", site.urls)]
    settings.ROOT_URLCONF = urls
    user = User.objects.create_superuser("clerk", password="secret")
    Group.objects.create(name="clerks").user_set.add(user)
    publish(
        "review userTask: assignee: clerks, form: Review",
        "send: set: {status: sent}",
        forms="{name: Review, fields: [note, urgent, total], editable: [note, urgent, total], actions: [ok]}",
    )
    return user


def review(invoice, user):
    flows.start("Flow", invoice)
    advance()
    flows.complete_task(UserTask.objects.get(), user, "ok", {"note": "Fine.\nPay it.", "urgent": True, "total": 90})
    advance()


def save(page, then):
    page.locator("[name=_save]").first.click()
    page.get_by_text(then).first.wait_for()


def test_the_form_and_its_inlines(invoice, clerk, live_server):
    sent_at = timezone.now().replace(microsecond=123456)
    Invoice.objects.update(sent_at=sent_at)
    first, second = (Payment.objects.create(invoice=invoice, name=name) for name in ("first", "second"))
    recipient = Recipient.objects.create(invoice=invoice, name="Ann")

    def meanwhile():
        review(invoice, clerk)
        Payment.objects.update(status="settled", amount=45)
        Recipient.objects.update(delivery="sent")

    with browsing(live_server, "clerk") as page:
        page.goto(f"/admin/shop/invoice/{invoice.pk}/change/")
        backstage(meanwhile)
        page.fill("#id_number", "B-2")
        page.fill("#id_total", "120")
        page.fill("#id_payment_set-0-amount", "50")
        page.fill("#id_payment_set-2-name", "third")
        page.fill("#id_recipient_set-0-name", "Anne")
        save(page, then="This was changed to “90.00” while you were editing it.")
        assert "“45.00”" in page.locator("#payment_set-0 .field-amount").inner_text()
        assert [page.input_value(name) for name in ("#id_total", "#id_status")] == ["120", "sent"]
        assert backstage(lambda: fresh(invoice).number) == "A-1"
        save(page, then="was changed successfully")
    columns = Invoice.objects.values_list("number", "total", "status", "note", "urgent", "sent_at")
    assert columns.get() == ("B-2", 120, "sent", "Fine.\nPay it.", True, sent_at)
    payments = Payment.objects.order_by("pk").values_list("name", "status", "amount")
    assert list(payments) == [(first.name, "settled", 50), (second.name, "settled", 45), ("third", "pending", 0)]
    assert (fresh(recipient).name, fresh(recipient).delivery) == ("Anne", "sent")
    logged = LogEntry.objects.get().get_change_message()
    assert logged.startswith("Changed Number and Total.") and "second" not in logged


def test_the_list(invoice, clerk, live_server):
    edited, contested = Invoice.objects.create(), Invoice.objects.create()
    with browsing(live_server, "clerk") as page:
        page.goto("/admin/shop/invoice/")
        backstage(lambda: (review(invoice, clerk), Invoice.objects.update(status="sent")))
        page.fill("#id_form-1-number", "B-2")
        page.select_option("#id_form-2-status", "void")
        save(page, then="This was changed to “Sent to customer”")
        save(page, then="2 invoices were changed successfully")
    rows = [(row.number, row.status, row.urgent) for row in map(fresh, (invoice, edited, contested))]
    assert rows == [("A-1", "sent", True), ("B-2", "sent", False), ("", "void", False)]
