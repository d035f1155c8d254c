import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

import flows
from flows.models import Heartbeat, Incident, ProcessDefinition, ProcessInstance, Token, UserTask
from flows.models.workers import Beat
from flows.testing import advance
from tests.admin import scenes
from tests.admin.pages import every_page, said, text, url
from tests.shop.models import Invoice
from tests.support import publish, raises

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def night(shop):
    scenes.bad_night(shop)
    flows.publish(scenes.DELIVERY.replace("mailCustomer", "sendInvoice"))
    return every_page()


def queries_of(client, pages):
    counts = {}
    for name, address in pages.items():
        with CaptureQueriesContext(connection) as queries:
            assert client.get(address).status_code == 200, name
        counts[name] = len(queries)
    return counts


def test_no_page_makes_more_queries_for_more_rows(night, shop, admin_client):
    queries_of(admin_client, night)
    few = queries_of(admin_client, night)
    shop.down = {"tax", "hosting"}
    scenes.invoices(5)
    advance(timedelta(minutes=45))
    shop.down = {"mail", "hosting"}
    scenes.invoices(55)
    advance(timedelta(minutes=11))
    scenes.invoices(10)
    scenes.invoices(10, "InvoiceApproval")
    many = queries_of(admin_client, night)
    assert {name: count for name, count in many.items() if count > few[name]} == {}
    assert max(many.values()) <= 25


def test_no_page_shows_a_secret_or_needs_inline_script_or_style(night, admin_client, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    for name, address in night.items():
        page = admin_client.get(address).text
        assert "hunter2" not in page, name
        assert not re.search(r"<script>|<[^>]* on[a-z]+=|(src|href)=\"(https?:)?//", page), name
    assert "token ******** secret" in text(admin_client.get(night["instance-stalled"]))


def test_staff_without_permissions_see_only_their_inbox_and_the_codes(night, staff, client):
    clerk = staff()
    opened = {name for name, address in night.items() if clerk.get(address).status_code != 403}
    assert opened == {"inbox", "codes", "app-index"}
    assert "InvoiceDelivery" not in clerk.get(night["app-index"]).text
    assert {client.get(address).status_code for address in night.values()} == {302}


def test_viewers_get_no_buttons_and_no_records_names(night, staff):
    viewer = staff("view_incident", "view_processinstance", "view_processdefinition", "view_usertask")
    for name, address in night.items():
        page = viewer.get(address).text
        assert not re.search(r'href="[^"]*/(act|control|migrate|edit)/|name="action"|Traceback', page), name
        if "routed" not in name:  # Those messages quote the number themselves.
            assert "INV-" not in page and "shop0.example" not in page, name


def test_a_custom_site_has_every_page_and_keeps_its_links_to_itself(night, admin_client, settings):
    settings.ROOT_URLCONF = "tests.admin.urls"
    Invoice.objects.update(total=1)
    for name, address in night.items():
        page = admin_client.get(address.replace("/admin/", "/ops/"))
        assert page.status_code == 200, name
        assert '"/admin/' not in page.text, name


def test_a_record_that_its_admin_hides_is_not_named(shop, admin_client, settings):
    settings.ROOT_URLCONF = "tests.admin.urls"
    small, _, _, large = scenes.mail_outage(shop, 4)
    page = text(admin_client.get("/ops/flows/incident/"))
    assert small.number in page
    assert large.number not in page and f"Invoice #{large.pk}" in page


def test_errors_and_values_stay_text(db, delegate, admin_client):
    delegate("fails", raises(flows.PermanentError(MARKUP)))
    definition = publish(
        f"note: setField: note, value: '{MARKUP}'",
        f"send: delegate: fails, catch: {{'{MARKUP}': end}}",
        head=f"record: Invoice\ndescription: '{MARKUP}'\nvars: [{{name: given}}]",
    )
    invoice = Invoice.objects.create(number="<script>")
    instance = flows.start("Flow", invoice, {"given": MARKUP}, by=MARKUP)
    advance()
    flows.pause("Flow", reason=MARKUP)
    for address in (
        url("overview"),
        url("incident_changelist"),
        url("incident_changelist", step=MARKUP, q=MARKUP),
        url("incident_change", Incident.objects.get().pk),
        url("act", action="retry", all=1),
        url("control", do="resume", breaker=MARKUP),
        url("processinstance_change", instance.pk),
        url("processdefinition_change", definition.pk),
        url("processdefinition_diff", definition.pk),
        url("processdefinition_edit", definition.pk),
        url("breaker_changelist"),
        reverse("admin:shop_invoice_change", args=[invoice.pk]),
    ):
        page = admin_client.get(address).text
        assert "&lt;script&gt;" in page and "<script>" not in page, address


def test_ids_in_forms_and_links_are_never_localised(shop, admin_client, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    scenes.mail_outage(shop, 1)
    Incident.objects.update(id=123456)
    assert 'name="id" value="123456"' in admin_client.get(url("incident_changelist")).text


def test_the_engines_rows_cannot_be_edited_or_deleted(night, admin_client):
    for model in (Incident, ProcessInstance, ProcessDefinition, UserTask):
        before, base = list(model.objects.order_by("pk").values()), f"/admin/flows/{model._meta.model_name}/"
        pk = before[0]["id"]
        assert admin_client.post(f"{base}{pk}/delete/", {"post": "yes"}).status_code == 404
        admin_client.post(f"{base}{pk}/change/", {"process": "Other", "source": "x", "_save": ""})
        admin_client.post(base, {"action": "delete_selected", "_selected_action": pk, "post": "yes"})
        assert list(model.objects.order_by("pk").values()) == before


def test_users_and_groups_with_tasks_can_be_deleted(night, shop, admin_client):
    lead, group = User.objects.get(username="finance-lead"), shop.groups["Finance"]
    admin_client.post(reverse("admin:auth_user_delete", args=[lead.pk]), {"post": "yes"})
    admin_client.post(reverse("admin:auth_group_delete", args=[group.pk]), {"post": "yes"})
    assert not User.objects.filter(pk=lead.pk).exists() and not Group.objects.filter(pk=group.pk).exists()
    orphan = UserTask.objects.open().get(step="financeReview")
    assert "only a superuser" in text(admin_client.get(url("processinstance_change", orphan.instance_id)))


def test_the_overview_counts_each_process_and_names_what_is_wrong(night, admin_client):
    page = admin_client.get(night["overview"])
    counts = {row["definition"].name: [cell["count"] for cell in row["counts"]] for row in page.context["processes"]}
    assert counts["InvoiceDelivery"] == [0, 2, 0, 8, 4]
    assert "The breaker “hosting” is open." in text(page) and "External work is not being fetched." in text(page)
    assert "No worker has been seen" not in text(page) and "Work is overdue" not in text(page)
    assert "No worker has fetched from the topic “ledger”." in text(admin_client.get(night["unfetched"]))


def test_the_overview_says_when_workers_are_missing(shop, invoice, admin_client):
    flows.start("InvoiceDelivery", invoice)
    assert "No worker has been seen." in text(admin_client.get(url("overview")))
    Heartbeat.beat(Beat.WORKER)
    Heartbeat.objects.update(at=Heartbeat.objects.get().at - 3600)
    Token.objects.update(due=Token.objects.get().due - 600)
    page = text(admin_client.get(url("overview")))
    assert (
        "No worker has been seen for 60 min." in page and "Work is overdue. The oldest step has waited 10 min" in page
    )
    assert "Invoice A-1" in text(admin_client.get(url("incident_changelist", list="overdue")))


def test_an_empty_site_has_its_pages(admin_client):
    for name in ("overview", "incident", "processinstance", "processdefinition", "breaker", "usertask"):
        assert admin_client.get(url(name if name == "overview" else f"{name}_changelist")).status_code == 200


def test_every_code_links_to_its_entry(night, admin_client):
    assert f'href="{url("codes")}#code-0"' in admin_client.get(night["stalled"]).text
    assert 'id="code-0"' in admin_client.get(url("codes")).text


@pytest.mark.parametrize(
    "query", [{"code": "x"}, {"code": "9" * 30}, {"process": "a\0"}, {"list": "other"}, {"state": "stalled"}]
)
def test_a_filter_that_cannot_be_read_is_refused(db, admin_client, query):
    assert len(said(admin_client.get(url("incident_changelist", **query), follow=True))) == 1


def test_lists_are_paged_and_searched(shop, admin_client):
    made = scenes.mail_outage(shop, 53)
    for address in (url("incident_changelist"), url("processinstance_changelist")):
        first = admin_client.get(address).context
        second = admin_client.get(address + first["page"].next).context
        assert (len(first["rows"]), len(second["rows"]), second["page"].next) == (50, 3, "")
        assert len({row.pk for row in [*first["rows"], *second["rows"]]}) == 53
        for asked in (made[7].pk, f"#{ProcessInstance.objects.for_record(made[7]).get().pk}"):
            (row,) = admin_client.get(address, {"q": asked}).context["rows"]
            assert row.record_link.text == str(made[7])
        assert admin_client.get(address, {"q": "#" + "9" * 30, "after": "9" * 30}).context["rows"] == []


def test_a_business_key_is_one_of_the_records_fields(shop, invoice, staff):
    instance = flows.start("InvoiceDelivery", invoice, business_key="KEY-7")
    for client, found in ((staff("view_processinstance"), 0), (staff("view_processinstance", "view_invoice"), 1)):
        assert len(client.get(url("processinstance_changelist", q="KEY-7")).context["rows"]) == found
        assert client.get(url("processinstance_change", instance.pk)).text.count("KEY-7") == found
