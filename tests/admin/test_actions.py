from datetime import timedelta

import pytest
from django.db import connection

import flows
from flows.db import clock
from flows.models import HistoryEntry, Incident, ProcessInstance, Token
from flows.operations import base
from flows.testing import advance
from tests.admin import scenes
from tests.admin.pages import confirm, hidden, said, text, url
from tests.support import fresh, publish, raises

CHANGED = "It has changed since it was counted."


def states():
    return sorted(ProcessInstance.objects.values_list("activity", flat=True))


def test_messages_that_differ_only_in_addresses_are_one_row_with_one_button(shop, admin_client):
    shop.down = {"vat"}
    scenes.invoices(2)
    scenes.mail_outage(shop, 5)
    causes = admin_client.get(url("incident_changelist")).context["causes"]
    assert [(cause.count, cause.step) for cause in causes] == [(5, "mailCustomer"), (2, "checkCustomer")]
    assert "Retry 5 steps?" in text(admin_client.get(causes[0].button["url"]))

    shop.down = set()
    assert said(confirm(admin_client, causes[0].button["url"], reason="Mail is back.")()) == ["Queued 5 retries."]
    assert shop.mailed == []
    advance()
    assert states() == ["completed"] * 5 + ["stalled"] * 2
    assert set(HistoryEntry.objects.filter(kind="retried").values_list("actor", "message")) == {
        ("admin", "Mail is back.")
    }


def test_an_action_takes_in_every_page_and_nothing_that_came_later(shop, admin_client):
    scenes.mail_outage(shop, 52)
    submit = confirm(admin_client, url("act", action="cancel", process="InvoiceDelivery", all=1))
    scenes.mail_outage(shop, 3)
    assert said(submit()) == ["Cancelled 52 instances."]
    assert Incident.objects.open().count() == 3


def test_submitting_again_leaves_new_failures_alone(shop, admin_client):
    scenes.mail_outage(shop, 3)
    submit = confirm(admin_client, url("act", action="retry", all=1))
    submit()
    advance(timedelta(minutes=11))
    assert said(submit()) == [f"Left 3 alone: {CHANGED}"]
    assert states() == ["stalled"] * 3


def test_skipping_twice_does_not_skip_the_next_step(shop, admin_client):
    shop.down = {"tax", "mail"}
    scenes.invoices(1)
    submit = confirm(admin_client, url("act", list="retrying", action="skip", all=1))
    assert said(submit()) == ["Skipped 1 step, and queued what follows."]
    advance()
    assert said(submit()) == [f"Left 1 alone: {CHANGED}"]
    assert Token.objects.get().step == "mailCustomer"


def test_skipping_one_branch_leaves_the_other(invoice, delegate, admin_client):
    delegate("fails", raises(RuntimeError("down")))
    publish("both parallel: branches: [a, b], next: end", "a: delegate: fails", "b: delegate: fails")
    flows.start("Flow", invoice)
    advance()
    confirm(admin_client, url("act", list="retrying", action="skip", id=Token.objects.get(step="a").pk))()
    assert set(Token.objects.values_list("step", flat=True)) == {"both", "b"}


def test_an_instance_that_stalls_after_the_count_is_not_cancelled(shop, admin_client):
    shop.down = {"mail"}
    (earlier,) = scenes.invoices(1)
    shop.down = {"vat"}
    scenes.invoices(1)
    submit = confirm(admin_client, url("act", list="instances", action="cancel", state="stalled", all=1))
    shop.down = {"mail"}
    advance(timedelta(minutes=11))
    # Skipping time has moved the stall back to before the count.
    Token.objects.filter(step="mailCustomer").update(since=clock.now())
    assert said(submit()) == ["Cancelled 1 instance."]
    assert ProcessInstance.objects.for_record(earlier).get().state == "stalled"


def test_more_rows_than_were_confirmed_are_confirmed_again(shop, admin_client):
    scenes.mail_outage(shop, 3)
    response = confirm(admin_client, url("act", action="cancel", all=1))(count=2)
    assert said(response) == ["More match now than you confirmed, so nothing was done."]
    assert "Cancel 3 instances?" in text(response) and states() == ["stalled"] * 3


def test_only_the_ticked_rows_are_acted_on_and_none_is_not_all(shop, admin_client):
    scenes.mail_outage(shop, 3)
    assert said(admin_client.post(url("act", action="cancel"), follow=True)) == ["Select at least one row first."]
    assert admin_client.post(url("act", action="cancel", all=1)).status_code == 302
    ticked = list(Incident.objects.values_list("pk", flat=True)[:2])
    assert said(confirm(admin_client, url("act", action="skip", id=ticked))())[0].startswith("Skipped 2 steps")
    assert Incident.objects.open().count() == 1


def test_what_cannot_be_done_is_reported_with_its_reason(shop, admin_client):
    shop.down = {"tax"}
    (routable,) = scenes.invoices(1)
    shop.down = {"mail"}
    scenes.invoices(2)
    response = confirm(admin_client, url("act", list="retrying", action="route", all=1))()
    assert said(response) == ["Queued 1 error route.", "Left 2 alone: The step has no onError."]
    advance()
    assert fresh(routable).status == "failed"


@pytest.mark.parametrize("query", [{"list": "routed"}, {"list": "instances"}])
def test_what_ended_on_an_error_route_runs_again_once(shop, admin_client, query):
    scenes.invoices(1)
    shop.down = {"tax"}
    failed = scenes.invoices(2)
    advance(timedelta(minutes=45))
    submit = confirm(admin_client, url("act", action="rerun", all=1, **query))
    shop.down = set()
    assert said(submit()) == ["Queued 2 instances to run again."]
    advance()
    assert said(submit()) == [f"Left 2 alone: {CHANGED}"]
    assert [fresh(invoice).status for invoice in failed] == ["sent", "sent"]


@pytest.mark.parametrize(
    ("action", "permission"),
    [
        ("retry", "retry_incident"),
        ("skip", "skip_incident"),
        ("route", "route_incident"),
        ("cancel", "cancel_processinstance"),
        ("rerun", "rerun_processinstance"),
    ],
)
def test_each_action_needs_its_own_permission(shop, staff, action, permission):
    shop.down = {"tax"}
    scenes.invoices(1)
    advance(timedelta(minutes=45))
    scenes.invoices(1)
    address = url("act", list="routed" if action == "rerun" else "retrying", action=action, all=1)
    every = {"retry_incident", "skip_incident", "route_incident", "cancel_processinstance", "rerun_processinstance"}
    entitled, other = staff(permission), staff("view_incident", *every - {permission})
    page = entitled.get(address)
    assert "tax office" not in page.text
    assert other.get(address).status_code == other.post(address, hidden(page)).status_code == 403
    entitled.post(address, hidden(page))
    assert HistoryEntry.objects.filter(actor=entitled.user.username).count() == 1


def test_a_reason_that_is_too_long_is_kept_for_another_try(shop, admin_client):
    scenes.mail_outage(shop, 1)
    response = confirm(admin_client, url("act", action="retry", all=1))(reason="why " * 600)
    assert "at most 2000 characters" in text(response) and "why why" in response.text
    assert states() == ["stalled"]


def test_an_action_goes_back_only_within_the_site(shop, admin_client):
    scenes.mail_outage(shop, 1)
    for asked, expected in (("/admin/shop/", "/admin/shop/"), ("//other.example/", url("overview"))):
        assert admin_client.get(url("act", action="retry", next=asked)).url == expected


def test_a_bulk_action_commits_as_it_goes_under_atomic_requests(transactional_db, shop, admin_client, monkeypatch):
    scenes.mail_outage(shop, 3)
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    monkeypatch.setattr(base, "_CHUNK", 2)
    writes = []

    def fail_the_second_chunk(execute, sql, *args):
        if "INSERT INTO" in sql and "flows_historyentry" in sql:
            assert not any(connection.savepoint_ids), "the chunk is inside the request's transaction"
            writes.append(sql)
            if len(writes) == 2:
                raise flows.PermanentError("The disk is full.")
        return execute(sql, *args)

    submit = confirm(admin_client, url("act", action="cancel", all=1))
    with connection.execute_wrapper(fail_the_second_chunk):
        assert said(submit()) == ["The disk is full. (code 0)", "It stopped after 2. The rest were left alone."]
    assert states() == ["cancelled", "cancelled", "stalled"]


def test_what_has_become_overdue_since_the_count_is_left_alone(admin_client, invoice):
    publish("hold wait: after: PT20M", name="Late")
    publish("hold wait: after: PT1M", name="Early")
    late, early = flows.start("Late", invoice), flows.start("Early", invoice)
    advance()
    with clock.skipping() as skip:
        skip(1200)
        submit = confirm(admin_client, url("act", list="overdue", action="cancel", all=1))
        submit()
        skip(600)
        assert said(submit()) == [f"Left 1 alone: {CHANGED}"]
    assert (fresh(late).state, fresh(early).state) == ("running", "cancelled")


def test_cancel_counts_an_instance_once_however_many_branches_stalled(admin_client, invoice, delegate):
    delegate("call", raises(flows.PermanentError("No.")))
    branches = (f"{name}: delegate: call, next: join" for name in "ab")
    publish("both parallel: branches: [a, b], next: end", *branches)
    flows.start("Flow", invoice)
    advance()
    address = url("act", list="stalled", action="cancel", all=1)
    assert admin_client.get(address).context["title"] == "Cancel 1 instance?"
    assert said(confirm(admin_client, address)()) == ["Cancelled 1 instance."]


@pytest.mark.parametrize("undo", [True, False])
def test_cancel_says_what_it_leaves_done_and_offers_to_undo_it(admin_client, invoice, delegate, undo):
    undone = delegate("refund", raises(flows.PermanentError("No.")))
    publish("charge: delegate: noop, undo: refund", "rest wait: after: P1D")
    instance = flows.start("Flow", invoice)
    advance()
    address = url("act", list="instances", action="cancel", id=instance.pk)
    page = text(admin_client.get(address))
    assert "A plain cancel leaves these steps done." in page and "Flow: charge" in page and "Cancel and undo" in page
    (message,) = said(confirm(admin_client, address)(**{"undo": 1} if undo else {}))
    advance()
    assert (len(undone), "queued its undos" in message, Incident.objects.open().count()) == (undo, undo, undo)
    for incident in Incident.objects.open():
        for page in (url("processinstance_change", instance.pk), url("incident_change", incident.pk)):
            assert "(undo)" in text(admin_client.get(page)) and "Skip the step" in text(admin_client.get(page))


def test_a_record_that_cannot_name_itself_is_still_listed(shop, admin_client, monkeypatch):
    (invoice,) = scenes.mail_outage(shop, 1)
    monkeypatch.setattr(type(invoice), "__str__", lambda record: record.missing)
    for page in (url("incident_changelist"), url("processinstance_changelist"), url("act", action="retry", all=1)):
        assert f"Invoice #{invoice.pk}" in text(admin_client.get(page))


def test_resuming_what_is_not_paused_says_so(admin_client):
    (message,) = said(admin_client.post(url("control", do="resume", process="Flow"), follow=True))
    assert message.startswith("There is no pause of process Flow.")
