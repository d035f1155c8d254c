from datetime import timedelta

import pytest

import flows
from flows.models import Breaker, Pause, ProcessDefinition, ProcessInstance, Token
from flows.testing import advance
from tests.admin import scenes
from tests.admin.pages import confirm, hidden, said, text, url
from tests.shop.models import Tenant

EDITED = scenes.DELIVERY.replace("count: 2", "count: 9")
RENAMED = scenes.DELIVERY.replace("mailCustomer", "sendInvoice")


def current(name="InvoiceDelivery"):
    return ProcessDefinition.objects.current().get(name=name)


def editing(client):
    return confirm(client, url("processdefinition_edit", current().pk))


def test_a_refusal_keeps_the_text_and_shows_each_problem_at_its_line(shop, admin_client):
    wrong = "\n" + scenes.DELIVERY.replace("PT5M", "5m").replace("onError", "onEror")
    response = editing(admin_client)(text=wrong.replace("\n", "\r\n"))
    assert response.context["text"] == wrong and current().version == 1
    lines = wrong.split("\n")
    found = [(item["word"], item["word"] in lines[item["problem"].line - 1]) for item in response.context["problems"]]
    assert found == [("onEror", True), ("every", True)]


@pytest.mark.parametrize("given", ["", "\0", "processes: [", "x" * 1_100_000])
def test_text_that_is_no_definition_is_refused(shop, admin_client, given):
    assert editing(admin_client)(text=given).context["problems"]


def test_publishing_makes_one_version_and_its_diff(shop, admin_client):
    submit = editing(admin_client)
    assert "No problems." in text(submit(text=EDITED, check="")) and current().version == 1
    assert said(submit(text=EDITED))[0].startswith("Published InvoiceDelivery v2.")
    assert said(submit(text=EDITED)) == ["InvoiceDelivery v2 is unchanged."]
    assert current().published_by == "admin"
    (hunk,) = admin_client.get(url("processdefinition_diff", current().pk)).context["hunks"]
    assert [(line["change"], line["text"].strip()) for line in hunk if "change" in line] == [
        ("removed", "retry: { count: 2, every: PT5M }"),
        ("added", "retry: { count: 9, every: PT5M }"),
    ]


def test_a_browsers_line_ends_make_no_new_version(shop, admin_client):
    response = editing(admin_client)(text=current().source.replace("\n", "\r\n"))
    assert said(response) == ["InvoiceDelivery v1 is unchanged."]


def test_an_edit_made_meanwhile_is_not_replaced_unawares(shop, admin_client):
    address, submit = url("processdefinition_edit", current().pk), editing(admin_client)
    flows.publish(RENAMED)
    warned = submit(text=EDITED)
    assert "would replace InvoiceDelivery v2" in said(warned)[0] and current().version == 2
    admin_client.post(address, hidden(warned) | {"text": EDITED})
    assert current().version == 3


def test_the_new_process_that_is_offered_can_be_published(db, admin_client):
    address = url("processdefinition_add")
    admin_client.post(address, {"text": admin_client.get(address).context["text"]})
    assert current("NewProcess").version == 1


def test_publishing_and_pausing_need_their_permissions(shop, staff):
    publisher, pauser = staff("publish_processdefinition"), staff("pause_processdefinition", "view_processdefinition")
    assert pauser.post(url("processdefinition_add"), {"text": EDITED}).status_code == 403
    assert pauser.post(url("control", do="off", process="InvoiceDelivery")).status_code == 403
    assert publisher.post(url("control", do="pause", process="InvoiceDelivery")).status_code == 403
    assert publisher.post(url("migrate", list="instances", all=1)).status_code == 403
    for do, enabled in (("off", False), ("on", True)):
        submit = confirm(publisher, url("control", do=do, process="InvoiceDelivery"))
        assert current().enabled != enabled
        submit()
        assert current().enabled == enabled


def test_the_diagram_counts_the_versions_own_instances(shop, admin_client):
    scenes.mail_outage(shop, 3)
    scenes.invoices(2)
    first = current()
    flows.publish(EDITED)
    scenes.invoices(1)
    shapes = admin_client.get(url("processdefinition_change", first.pk)).context["diagram"]["shapes"]
    (busy,) = [shape for shape in shapes if shape.get("badges")]
    assert (busy["name"], [badge["hint"] for badge in busy["badges"]]) == ("mailCustomer", ["3 stalled", "2 retrying"])
    assert len(admin_client.get(busy["url"]).context["rows"]) == 5


def test_a_step_is_paused_and_resumed(shop, admin_client):
    confirm(admin_client, url("control", do="pause", process="InvoiceDelivery"))(step="mailCustomer", reason="Audit")
    scenes.invoices(2)
    assert Pause.objects.values_list("step", "paused_by", "reason").get() == ("mailCustomer", "admin", "Audit")
    shapes = admin_client.get(url("processdefinition_change", current().pk)).context["diagram"]["shapes"]
    assert [shape["name"] for shape in shapes if shape.get("is_paused")] == ["mailCustomer"] and not shop.mailed
    response = confirm(admin_client, url("control", do="resume", process="InvoiceDelivery", step="mailCustomer"))()
    assert said(response) == ["Resumed step mailCustomer of InvoiceDelivery, and queued 2 steps."]
    advance()
    assert len(shop.mailed) == 2


def test_an_open_breaker_is_shown_and_closed(shop, admin_client):
    shop.down = {"hosting"}
    for _ in range(6):
        flows.start("TenantProvisioning", Tenant.objects.create())
    advance(timedelta(minutes=1))
    page = admin_client.get(url("breaker_changelist"))
    assert "hosting open ConnectionError" in text(page) and page.context["breakers"][0].held == 6
    drawn = text(admin_client.get(url("processdefinition_change", current("TenantProvisioning").pk)))
    assert all(note in drawn for note in ("breaker hosting: open", "undo drop_database", "backoff 2x, up to 10 min"))
    shop.down = set()
    confirm(admin_client, url("control", do="close", breaker="hosting"))()
    assert not Breaker.objects.get().is_open
    advance(timedelta(seconds=11))
    assert set(Tenant.objects.values_list("status", flat=True)) == {"active"}


@pytest.mark.parametrize("scope", [{}, {"process": "Other"}, {"process": "a\0"}, {"breaker": "other"}])
@pytest.mark.parametrize("do", ["pause", "close", "off"])
def test_a_control_of_nothing_is_refused(db, admin_client, do, scope):
    (message,) = admin_client.post(url("control", do=do, **scope), follow=True).context["messages"]
    assert message.level_tag == "error"


def test_migration_has_a_dry_run_and_a_map(shop, admin_client):
    scenes.mail_outage(shop, 3)
    shop.down = {"vat"}
    scenes.invoices(1)
    old = current()
    flows.publish(RENAMED)
    versions = admin_client.get(url("processdefinition_change", old.pk)).context["versions"]
    submit = confirm(admin_client, versions[1]["migrate_url"], version=2)

    dry = text(submit(dry_run=""))
    assert "1 instance can move." in dry and "3 cannot move. It is at mailCustomer" in dry
    assert "has no step named “send”" in text(submit(migrate="", **{"step-mailCustomer": "send"}))
    assert ProcessInstance.objects.filter(definition=old).count() == 4

    assert said(submit(migrate="", **{"step-mailCustomer": "sendInvoice"}))[0].startswith("Migrated 4 instances.")
    assert Token.objects.filter(step="sendInvoice", instance__definition=current()).count() == 3
    assert said(submit(migrate="")) == ["Left 4 alone: It has changed since it was counted."]
