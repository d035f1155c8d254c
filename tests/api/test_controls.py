from datetime import timedelta

import pytest

import flows
from errorcodes import Code
from flows.models import ProcessInstance
from flows.testing import advance
from tests.support import fresh, publish


@pytest.mark.parametrize(
    "scope", [{"process": "Flow"}, {"process": "Flow", "step": "work"}, {"breaker": "mail/eu"}], ids=str
)
def test_pausing_and_resuming(api, invoice, delegate, scope):
    calls = delegate("call")
    publish("work: delegate: call, breaker: mail/eu")
    paused = api.send("pauses/", scope | {"reason": "Maintenance"}, 201)
    instance = flows.start("Flow", invoice)
    advance()

    assert api.read("pauses/")["results"] == [paused]
    assert (paused["paused_by"], paused["reason"], calls) == ("operator", "Maintenance", [])
    assert api.read("breakers/mail/eu/")["paused"] is ("breaker" in scope)
    assert [api.send("pauses/resume/", scope)["queued"] for _ in range(2)] == [1, 0]
    advance()
    assert (fresh(instance).state, api.read("pauses/")["results"]) == ("completed", [])


def test_a_pause_must_name_something(api):
    publish("work: delegate: noop")
    assert api.send("pauses/", {}, 400)["code"] == Code.INVALID_INPUT
    assert api.send("pauses/", {"process": "Flow", "step": "wrok"}, 404)["code"] == Code.NOT_FOUND
    api.send("pauses/", {"process": "Flow", "step": ""}, 400)


def test_closing_a_breaker_releases_what_it_holds(api, stall, outage):
    stall(8, policy="retry: {count: 3, every: PT1S}, breaker: mail")
    (shown,) = api.read("breakers/")["results"]
    assert (shown["name"], shown["open"], shown["held"]) == ("mail", True, 8)
    assert shown["next_probe_at"] > shown["opened_at"]

    outage.down = False
    assert api.send("breakers/mail/close/")["open"] is False
    advance(timedelta(seconds=15))
    assert not ProcessInstance.objects.live().exists()
    assert api.send("breakers/post/close/", status=404)["code"] == api.read("breakers/post/", 404)["code"] == 14
