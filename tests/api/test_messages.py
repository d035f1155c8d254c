"""`messages/`, and what the metrics say of messages."""

from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

import flows
from flows.testing import advance
from tests.api.calls import ROOT, checked
from tests.support import fresh, publish

HEAD = "record: Invoice\nvars: [{name: payment}]"


def test_a_message_is_listed_without_its_payload_until_a_wait_takes_it(api, invoice):
    publish("w wait: message: settled, into: payment", head=HEAD)
    sent = api.send("messages/", {"name": "settled", "key": invoice.pk, "payload": {"pin": "s3cret"}}, status=201)
    other = api.send("messages/", {"name": "refunded", "key": " r1"}, status=201)
    assert (sent["key"], sent["sent_by"], sent["taken_at"]) == (str(invoice.pk), "operator", None)
    assert api.read("messages/")["results"] == [other, sent] and "s3cret" not in str(sent)
    assert api.ids("messages/?name=settled") == {sent["id"]}
    assert api.ids("messages/?key=%20r1") == {other["id"]}
    instance = flows.start("Flow", invoice)
    advance()
    assert (fresh(instance).vars, api.ids("messages/")) == ({"payment": {"pin": "s3cret"}}, {other["id"]})


def test_an_idempotency_key_sends_once(api):
    def post(key, status):
        body = {"name": "settled", "key": key}
        return checked(api.post(ROOT + "messages/", body, format="json", HTTP_IDEMPOTENCY_KEY="evt"), status)

    assert post("1", 201) == post("1", 201)
    assert "another key or payload" in post("2", 409)["message"]
    assert len(api.ids("messages/")) == 1


def test_a_bad_message_is_a_400(api):
    for body in ({"name": "m"}, {"name": "m", "key": "k" * 256}, {"name": "m", "key": "1", "payload": "\0"}):
        api.send("messages/", body, status=400)


def test_the_metrics_count_untaken_messages_from_zero(api):
    def scraped(metric):
        families = text_string_to_metric_families(api.get(ROOT + "metrics/").content.decode())
        return {
            each.labels["name"]: each.value for family in families for each in family.samples if each.name == metric
        }

    publish("w wait: message: settled")
    flows.send("misspelt", "1")
    advance(timedelta(hours=1))
    assert scraped("flows_untaken_messages") == {"settled": 0, "misspelt": 1}
    assert 3600 <= scraped("flows_oldest_untaken_message_seconds")["misspelt"] < 3700
