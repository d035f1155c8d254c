import pytest
from django.db import connection

import flows
from errorcodes import Code
from flows.models import Incident, ProcessInstance
from flows.operations import base, interventions, overview
from flows.testing import advance
from tests.admin import scenes
from tests.support import fresh, publish, raises

ROUTED = "retry: {count: 1, every: PT1H}, onError: end"


def report(queued, **reasons):
    listed = [{"reason": reason, "count": count} for reason, count in reasons.items()]
    return {"queued": queued, "skipped": sum(reasons.values()), "reasons": listed}


def test_retrying_one_incident_is_audited_and_safe_to_repeat(api, stall, outage):
    (instance,) = stall()
    address = f"incidents/{instance.incidents.get().pk}/retry/"
    outage.down = False

    assert api.send(address, {"reason": "It is back."}) == report(1)
    assert api.send(address, status=409)["code"] == Code.WRONG_STATE
    advance()
    assert fresh(instance).state == "completed"
    assert list(instance.history.filter(kind="retried").values_list("actor", "message")) == [
        ("operator", "It is back.")
    ]


def test_retrying_a_group_leaves_the_other_groups(api, stall, outage):
    stall(3)
    (other,) = stall(name="Other")
    group = api.read("incidents/groups/")["results"][0]["group"]
    outage.down = False

    assert api.send(f"incidents/retry/?group={group}") == report(3)
    assert api.send(f"incidents/retry/?group={group}") == report(0)
    advance()
    assert list(ProcessInstance.objects.live()) == [other]


def test_the_report_says_what_was_skipped_and_why(api, stall):
    first, second = stall(2)
    api.send(f"instances/{first.pk}/cancel/")
    answer = api.send(f"instances/cancel/?id={first.pk}&id={second.pk}")
    assert answer == report(1, **{"The instance has already ended.": 1})
    assert fresh(second).state == "cancelled"

    stall(2, name="Other")
    assert api.send("incidents/route/?all=true") == report(0, **{"The step has no onError.": 2})


def test_skipping_goes_on_to_the_next_step(api, stall):
    (instance,) = stall()
    assert api.send("incidents/skip/?step=send") == report(1)
    advance()
    assert instance.record.status == "sent"


@pytest.mark.parametrize("rerun", ["instances/rerun/?process=Flow", "incidents/rerun/?process=Flow"])
def test_taking_the_error_route_and_running_again(api, stall, outage, rerun):
    (instance,) = stall(policy=ROUTED)
    assert api.send("instances/route/?state=retrying") == report(1)
    advance()
    assert (fresh(instance).state, instance.record.status) == ("completed", "draft")

    outage.down = False
    assert api.send(rerun) == report(1)
    assert api.send(rerun) == report(0)
    advance()
    assert instance.record.status == "sent"


@pytest.mark.parametrize("collection", ["instances", "incidents"])
@pytest.mark.parametrize(
    ("query", "body"),
    [
        ("", None),
        ("all=false", None),
        ("proces=Other", None),
        ("all=true&proces=Other", None),
        ("process=", None),
        ("process=%20", None),
        ("all=true&process", None),
        ("all=true&id=", None),
        ("all=true&state=stuck", None),
        ("all=true&code=x", None),
        ("process=Other&process=Flow", None),
        ("all=true&page_size=1", None),
        ("all=true", {"process": "Other"}),
        ("all=true", {"dry_run": True}),
        ("all=true", []),
    ],
    ids=str,
)
def test_a_doubtful_filter_acts_on_nothing(api, stall, collection, query, body):
    (instance,) = stall()
    api.send(f"{collection}/cancel/?{query}", body, 400)
    assert fresh(instance).state == "stalled"


def test_a_misspelt_filter_is_named(api):
    refusal = api.send("incidents/retry/?proces=Flow", status=400)
    assert refusal["message"] == "proces: This operation has no such key. Did you mean 'process'?"


@pytest.mark.django_db(transaction=True)
def test_chunks_commit_one_by_one_under_atomic_requests(api, stall, monkeypatch):
    *_, last = stall(3)
    revive = interventions.revive

    def fail_at_the_last(run, token):
        assert run.instance.pk != last.pk
        revive(run, token)

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    monkeypatch.setattr(base, "_CHUNK", 2)
    monkeypatch.setattr(interventions, "revive", fail_at_the_last)
    assert api.send("incidents/retry/?all=true", status=500)["code"] is None
    assert Incident.objects.open().get().instance == last


def test_migrating_after_a_dry_run(api, stall):
    (instance,) = stall()
    publish("deliver: delegate: noop")
    one, matching = f"instances/{instance.pk}/migrate/", "instances/migrate/?process=Flow"

    for address in (one, matching):
        tried = api.send(address, {"dry_run": True})
        assert (tried["moved"], tried["skipped"], tried["refused"][0]["instance"]) == (0, 1, instance.pk)
        assert "It is at send" in tried["refused"][0]["reason"]
    assert api.send(one, status=409)["code"] == Code.WRONG_STATE

    renames = {"steps": {"send": "deliver"}}
    assert api.send(matching, renames | {"dry_run": True})["moved"] == 1
    api.send(matching + "&dry_run=true", renames, 400)
    api.send(matching, renames | {"dryRun": True}, 400)
    api.send(matching, {"steps": {"send": "nowhere"}}, 400)
    api.send("instances/migrate/?all=true", renames, 400)
    assert fresh(instance).definition.version == 1

    assert api.send(matching, renames)["moved"] == 1
    api.send(f"instances/{instance.pk}/retry/")
    advance()
    ended = api.read(f"instances/{instance.pk}/")
    assert (ended["version"], ended["state"]) == (2, "completed")


def test_a_step_filter_leaves_an_instances_other_branches_alone(api, invoice, delegate):
    delegate("broken", raises(OSError("down")))
    publish("both parallel: branches: [left, right], next: end", "left: delegate: broken", "right: delegate: broken")
    instance = flows.start("Flow", invoice)
    advance()
    assert api.send("instances/skip/?step=left") == report(1)
    assert sorted(token.step for token in instance.tokens.all()) == ["both", "right"]


@pytest.mark.parametrize("action", ["skip", "route"])
@pytest.mark.parametrize("query", ["process=Flow", "step=charge", "state=live", "state=live&step=charge"])
def test_external_work_that_only_waits_is_left_alone(api, invoice, action, query):
    publish("charge: topic: pay, onError: end", "ship: topic: ship")
    instance = flows.start("Flow", invoice)
    advance()
    assert api.send(f"instances/{action}/?{query}")["queued"] == 0
    assert api.send(f"instances/{action}/?id={instance.pk}&step=charge") == report(1)


def test_a_repeated_skip_spares_the_healthy_step_that_follows(api, invoice, outage):
    publish("send: delegate: call, retry: {count: 1, every: PT1H}", "ship: topic: ship")
    instance = flows.start("Flow", invoice)
    advance()
    for status in (200, 409):
        api.send(f"instances/{instance.pk}/skip/", status=status)
        advance()
    assert [token.step for token in instance.tokens.all()] == ["ship"]


def test_for_a_rerun_the_step_is_the_one_that_failed(api, invoice, delegate):
    delegate("call", raises(flows.PermanentError("No.")))
    publish("send: delegate: call, onError: mark, next: end", "mark: setField: status, value: failed")
    flows.start("Flow", invoice)
    advance()
    assert api.send("instances/rerun/?step=mark") == report(0)
    assert api.send("instances/rerun/?step=send") == report(1)


def test_filters_find_a_cancelled_instance_that_is_stalled_at_its_abort_step(api, invoice):
    instance = scenes.stalled_after_abort(invoice)
    assert api.ids("instances/", state="stalled") == api.ids("instances/", state="cancelled") == {instance.pk}
    assert overview.activity_counts()["Flow"] == {"stalled": 1, "cancelled": 1}
    assert api.send("instances/retry/?process=Flow") == report(1)
    assert api.send("instances/cancel/?process=Flow") == report(1)


@pytest.mark.parametrize("body", [{}, {"undo": True}])
def test_cancel_undoes_when_asked(api, invoice, delegate, body):
    undone = delegate("refund")
    publish("charge: delegate: noop, undo: refund", "rest wait: after: P1D")
    instance = flows.start("Flow", invoice)
    advance()
    assert api.send(f"instances/{instance.pk}/cancel/", body) == report(1)
    advance()
    assert len(undone) == len(body)
