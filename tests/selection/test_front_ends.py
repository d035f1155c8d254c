"""The admin, the API and the commands pick the same rows for the same filter and action."""

from contextlib import suppress
from datetime import timedelta
from io import StringIO
from urllib.parse import urlencode

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction

import flows
from flows.exceptions import WrongState
from flows.models import HistoryEntry, ProcessInstance, Token
from flows.operations import actions
from flows.testing import advance
from tests.admin import scenes
from tests.admin.pages import hidden, said, url
from tests.api.calls import client_for
from tests.external.wire import Worker
from tests.shop.models import Invoice
from tests.support import fresh, publish, raises

HOURLY = "retry: {count: 5, every: PT1H}"
ON_PATHS = ("retry", "skip", "route")


def start(process):
    instance = flows.start(process, Invoice.objects.create(number=f"N-{Invoice.objects.count()}"))
    advance()
    return instance


@pytest.fixture
def api(admin_user):
    return client_for(admin_user)


@pytest.fixture
def world(invoice, delegate, settings, admin_client):
    """By name, an instance in each situation that a filter or an action tells apart."""
    settings.FLOWS = getattr(settings, "FLOWS", {}) | {"BREAKERS": {"bank": {"failures": 2}}}
    delegate("refused", raises(flows.PermanentError("Refused.", 20001)))
    delegate("down", raises(OSError("down")))
    found = {"aborted": scenes.stalled_after_abort(invoice)}
    processes = {
        "stalled": ["send: delegate: refused"],
        "retrying": [f"send: delegate: down, {HOURLY}, onError: end"],
        "routed": ["send: delegate: refused, onError: end"],
        "completed": ["send: delegate: noop"],
        "waiting": ["send wait: after: P9D"],
        "cancelled": ["send: delegate: refused"],
        "offered": ["send: topic: post, onError: end"],
        "reoffered": ["send: topic: again, retry: {count: 5, every: PT1S}, onError: end"],
        "paused": ["send: delegate: noop"],
        "tripped": [f"send: delegate: down, breaker: bank, {HOURLY}, onError: end"],
        "reheld": ["send: delegate: down, breaker: bank, retry: {count: 5, every: PT1S}, onError: end"],
        "held": ["send: delegate: down, breaker: bank, onError: end"],
        "branches": [
            "both parallel: branches: [send, left, middle, right], next: end",
            "send: delegate: refused",
            "left: delegate: refused",
            f"middle: delegate: down, {HOURLY}, onError: join",
            "right: delegate: down, breaker: bank, onError: join",
        ],
    }
    for name, steps in processes.items():
        publish(*steps, name=name)
        if name == "paused":
            flows.pause(name)
        found[name] = start(name)
    flows.cancel(found["cancelled"])
    worker = Worker("worker")
    worker.client = admin_client
    worker.do("failure", worker.take({"topicName": "again"}), errorMessage="down")
    advance(timedelta(seconds=2))
    for name, state in (("reoffered", "offered"), ("reheld", "held")):
        assert (found[name].tokens.get().state, fresh(found[name]).activity) == (state, "retrying")
    for name in ("stalled", "completed", "waiting"):
        publish(*processes[name], "more: delegate: noop", name=name)
    found["ready"] = flows.start("stalled", Invoice.objects.create(number="ready"))
    return found


def effect(world, act):
    """The instances and steps whose history `act` adds to. Its changes are rolled back."""
    names = {instance.pk: name for name, instance in world.items()}
    with transaction.atomic():
        last = HistoryEntry.objects.latest("pk").pk
        act()
        added = HistoryEntry.objects.filter(pk__gt=last).exclude(actor="").values_list("instance_id", "step")
        touched = {f"{names[pk]} {step}".strip() for pk, step in added}
        transaction.set_rollback(True)
    return touched


def by_command(action, where):
    arguments = [] if where else ["--all"]
    for name, value in where.items():
        arguments += {"id": [value], "record": ["--record", f"shop.Invoice:{value}"]}.get(name, [f"--{name}", value])
    try:
        call_command("flows", action, *map(str, arguments), "--yes", stdout=StringIO())
    except CommandError as error:
        assert str(error) == "Nothing was done."


def api_query(where):
    query = dict(where)
    if "record" in query:
        query |= {"record_model": "shop.Invoice", "record_key": query.pop("record")}
    return query


def by_api(api, action, where, collection="instances"):
    return api.send(f"{collection}/{action}/?{urlencode(api_query(where) or {'all': 'true'})}")


def admin_query(where):
    query = dict(where)
    if "record" in query:
        query["q"] = query.pop("record")
    if "id" in query:
        query["q"] = f"#{query.pop('id')}"
    return query


def by_admin(client, action, where, *lists):
    for name in lists:
        address = url("act", list=name, action=action, all=1, **admin_query(where))
        page = client.get(address)
        if page.status_code == 200:
            client.post(address, hidden(page))


def filters(world):
    group = world["branches"].incidents.get(step="left").group
    routed = world["routed"].incidents.get().group
    return [
        {},
        *({"process": name} for name in ("Flow", "branches", "held", "routed", "stalled")),
        *({"step": step} for step in ("send", "right")),
        *({"code": code} for code in (0, 20001)),
        *({"group": key} for key in (group, routed)),
        *({"record": world[name].record_key} for name in ("retrying", "routed")),
        *({"id": world[name].pk} for name in ("stalled", "retrying", "routed")),
        *({"state": state} for state in (*ProcessInstance.Activity.values, "live")),
        {"process": "branches", "step": "left", "code": 20001},
        {"state": "stalled", "step": "send"},
    ]


EVERYTHING = {
    "retry": {"aborted tidy", "stalled send", "retrying send", "tripped send"}
    | {"branches send", "branches left", "branches middle"},
    "route": {"retrying send", "tripped send", "reoffered send", "branches middle"},
    "rerun": {"routed send"},
    "cancel": {"aborted", "stalled", "retrying", "waiting", "offered", "reoffered", "paused", "tripped", "reheld"}
    | {"held", "branches", "ready"},
    "migrate": {"stalled", "waiting"},
}
EVERYTHING["skip"] = EVERYTHING["retry"] | {"reoffered send"}


@pytest.mark.parametrize("action", EVERYTHING)
def test_an_action_reaches_the_same_rows_everywhere(world, api, admin_client, action):
    def in_admin(where):
        if action == "migrate":
            for old in flows.models.ProcessDefinition.objects.filter(is_current=False):
                address = url("migrate", list="instances", definition=old.pk, all=1, **admin_query(where))
                admin_client.post(address, hidden(admin_client.get(address)) | {"version": 2, "migrate": 1})
        elif action in ON_PATHS:
            # The admin has a list of incidents and one of tokens, and only incidents have groups.
            by_admin(admin_client, action, where, "stalled", *([] if "group" in where else ["retrying"]))
        else:
            by_admin(admin_client, action, where, "instances")

    assert effect(world, lambda: by_command(action, {})) == EVERYTHING[action]
    for where in filters(world):
        expected = effect(world, lambda where=where: by_command(action, where))
        assert effect(world, lambda where=where: by_api(api, action, where)) == expected, where
        # The admin's lists of failing steps have no `state` filter: each is a state of its own.
        if action not in ON_PATHS or "state" not in where:
            assert effect(world, lambda where=where: in_admin(where)) == expected, where


@pytest.mark.parametrize("action", [action.name for action in actions.ALL])
def test_an_action_on_incidents_reaches_the_same_rows_in_the_api_and_the_admin(world, api, admin_client, action):
    name, reached = "routed" if action == "rerun" else "stalled", set()
    for where in filters(world):
        if not where.keys() & {"state", "id"}:
            expected = effect(world, lambda where=where: by_admin(admin_client, action, where, name))
            assert effect(world, lambda where=where: by_api(api, action, where, "incidents")) == expected, where
            reached |= expected
    # A step with an onError does not stall, so there is no incident to route.
    assert reached <= EVERYTHING[action] and bool(reached) == (action != "route")


def test_a_filter_lists_the_same_instances_in_the_api_and_the_admin(world, api, admin_client):
    for where in filters(world):
        rows = admin_client.get(url("processinstance_changelist", **admin_query(where))).context["rows"]
        assert {row.pk for row in rows} == api.ids("instances/", **api_query(where)), where


def test_running_takes_in_waiting_and_stalled_takes_in_a_stalled_abort(world, api, admin_client):
    running = {"ready", "retrying", "waiting", "offered", "reoffered", "paused", "tripped", "reheld", "held"}
    for state, names in {"running": running, "stalled": {"stalled", "branches", "aborted"}}.items():
        rows = admin_client.get(url("processinstance_changelist", state=state)).context["rows"]
        assert {row.pk for row in rows} == api.ids("instances/", state=state) == {world[name].pk for name in names}
        records = admin_client.get("/admin/shop/invoice/", {"flow_state": state}).context["cl"].result_list
        assert {str(record.pk) for record in records} == {world[name].record_key for name in names}


def test_the_overviews_count_of_running_instances_links_to_just_those(invoice, admin_client):
    publish("hold wait: after: P9D")
    start("Flow")
    ready = flows.start("Flow", invoice)
    cell = admin_client.get(url("overview")).context["processes"][0]["counts"][0]
    assert (cell["count"], admin_client.get(cell["url"]).context["rows"]) == (1, [ready])


def test_a_bulk_skip_spares_the_calls_that_a_breaker_has_held(api, delegate):
    calls = delegate("down", raises(OSError("down")))
    publish(f"send: delegate: down, breaker: bank, {HOURLY}")
    for _ in range(20):
        start("Flow")
    assert (len(calls), Token.objects.filter(state="held").count()) == (5, 15)
    assert api.send("instances/skip/?process=Flow") == {"queued": 5, "skipped": 0, "reasons": []}
    assert Token.objects.filter(state="held").count() == 15


@pytest.mark.parametrize("action", ["skip", "route"])
def test_a_held_step_is_reached_only_when_it_is_asked_for(world, api, admin_client, action):
    held = {"held send", "reheld send", "branches right"}
    for where, expected in (
        ({"state": "live"}, set()),
        ({"state": "stalled"}, set()),
        ({"step": "right"}, set()),
        ({"state": "waiting"}, {"held send"}),
        ({"state": "retrying"}, {"reheld send"}),
        ({"state": "running"}, {"held send", "reheld send"}),
        ({"id": world["held"].pk}, {"held send"}),
        ({"id": world["branches"].pk, "step": "right"}, {"branches right"}),
    ):
        assert effect(world, lambda where=where: by_api(api, action, where)) & held == expected, where
    assert effect(world, lambda: by_admin(admin_client, action, {}, "held")) == held


def test_a_report_counts_only_what_the_action_applies_to(world, api):
    for action, where, collection, queued in (
        ("retry", {"state": "waiting"}, "instances", 0),
        ("retry", {"process": "branches", "code": 0}, "instances", 1),
        ("cancel", {"state": "completed"}, "instances", 0),
        ("rerun", {"state": "completed"}, "instances", 1),
        ("cancel", {"process": "branches", "state": "any"}, "incidents", 1),
    ):
        assert by_api(api, action, where, collection) == {"queued": queued, "skipped": 0, "reasons": []}, where
    moved = by_api(api, "migrate", {"process": "stalled"})
    assert (moved["moved"], moved["skipped"]) == (1, 0)


def test_the_actions_offered_on_a_path_are_those_that_it_accepts(world):
    for token in Token.objects.all():
        accepted = []
        for action in (actions.RETRY, actions.SKIP, actions.ROUTE):
            with suppress(WrongState), transaction.atomic():
                action.run(token)
                accepted.append(action)
                transaction.set_rollback(True)
        assert actions.for_path(token.state, token.instance.graph.steps[token.step]) == accepted, token


def test_a_list_of_instances_at_a_step_offers_no_rerun_of_others(world, admin_client):
    page = admin_client.get(url("processinstance_changelist", step="send"))
    assert [action.key for action in page.context["actions"]] == ["cancel"]


@pytest.mark.parametrize(
    ("name", "query"),
    [("stalled", {"breaker": "bank"}), ("stalled", {"state": "live"}), ("held", {"group": "x"}), ("held", {"days": 1})],
)
def test_a_filter_that_a_list_does_not_have_is_refused(admin_client, name, query):
    response = admin_client.get(url("act", list=name, action="cancel", all=1, **query), follow=True)
    assert said(response) == [f"This list cannot be filtered by {next(iter(query))}."]
