"""Messages in the admin."""

from datetime import timedelta

import flows
from flows.testing import advance
from tests.admin.pages import text
from tests.api.calls import person
from tests.support import publish

PAGE = "/admin/flows/message/"


def test_an_untaken_message_is_listed_as_text_and_without_its_payload(admin_client):
    flows.send("settled", "<b>p1</b>", "s3cret", by="stripe")
    flows.send("refunded", "p2")
    assert "nothing has taken" not in text(admin_client.get("/admin/flows/processinstance/overview/"))
    advance(timedelta(hours=1))
    assert "nothing has taken: refunded, settled" in text(admin_client.get("/admin/flows/processinstance/overview/"))
    page = admin_client.get(PAGE, {"name": "settled"}).content.decode()
    assert "&lt;b&gt;p1&lt;/b&gt;" in page and "stripe" in page and "s3cret" not in page and ">p2<" not in page
    assert "Nothing matches" in text(admin_client.get(PAGE, {"key": "\0"}))


def test_the_page_needs_its_permission(client, db):
    client.force_login(person("watcher", "view_processinstance", is_staff=True))
    assert client.get(PAGE).status_code == 403
    client.force_login(person("reader", "view_message", is_staff=True))
    assert client.get(PAGE).status_code == 200


def test_an_instance_and_its_diagram_say_what_it_waits_for(admin_client, invoice):
    steps = ("a wait: message: settled, key: number", 'b wait: if: "total > 500"')
    publish("both parallel: branches: [a, b], next: end", *steps, head="record: Invoice\ntrigger: {onMessage: go}")
    instance = flows.start("Flow", invoice)
    advance()
    page = text(admin_client.get(f"/admin/flows/processinstance/{instance.pk}/change/"))
    for words in ("the message “settled” with the key “A-1”", "Waiting until total > 500", "onMessage: go"):
        assert words in page
