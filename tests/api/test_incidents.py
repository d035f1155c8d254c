from datetime import timedelta

from django.utils import timezone

import flows
from flows.models import Incident
from tests.api.calls import client_for, person, pks


def test_the_traceback_needs_its_own_permission(stall):
    incident = stall()[0].incidents.get()
    plain = client_for(person("plain", "view_incident")).read(f"incidents/{incident.pk}/")
    trusted = client_for(person("trusted", "view_incident", "view_traceback")).read(f"incidents/{incident.pk}/")

    assert (plain["step"], plain["attempts"], plain["retryable"], plain["traceback"]) == ("send", 2, False, None)
    assert plain["record"]["name"] is None
    assert "raise ConnectionError" in trusted["traceback"]


def test_groups_gather_messages_that_differ_in_ids(api, stall):
    many, _ = stall(3), stall(1, name="Other")
    first, second = api.read("incidents/groups/")["results"]

    assert (first["count"], first["process"], second["count"]) == (3, "Flow", 1)
    assert first["cause"] == "ConnectionError: No answer for invoice …"
    assert api.ids("incidents/", group=first["group"]) == pks(*Incident.objects.filter(instance__in=many))
    assert api.read("incidents/groups/", limit=1)["results"] == [first]
    assert api.read("incidents/groups/", process="Other")["results"] == [second]


def test_filters(api, stall):
    stall(2), stall(1, name="Other")
    first, cancelled, other = Incident.objects.order_by("instance_id")
    flows.cancel(cancelled.instance)
    soon = (timezone.now() + timedelta(minutes=1)).isoformat()

    for query, expected in [
        ({}, [first, other]),
        ({"state": "any"}, [first, cancelled, other]),
        ({"state": "resolved"}, [cancelled]),
        ({"state": "cancelled"}, [cancelled]),
        ({"state": "retried"}, []),
        ({"id": cancelled.pk}, [cancelled]),
        ({"process": "Other"}, [other]),
        ({"instance": first.instance_id}, [first]),
        ({"record_key": first.instance.record_key}, [first]),
        ({"step": "send", "code": 0, "opened_before": soon}, [first, other]),
        ({"step": "mark"}, []),
        ({"code": 10000}, []),
        ({"opened_after": soon}, []),
    ]:
        assert api.ids("incidents/", **query) == pks(*expected), query
