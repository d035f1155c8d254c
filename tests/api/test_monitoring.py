import sys
from base64 import b64encode

from django.db.models import F
from prometheus_client.parser import text_string_to_metric_families

import flows
from flows.models import Heartbeat, Token
from flows.models.workers import Beat
from flows.operations.maintenance import merge_statistics
from flows.testing import advance
from tests.api.calls import ROOT, Client, person
from tests.support import publish


def scrape(client):
    response = client.get(ROOT + "metrics/", headers={"Accept": "application/openmetrics-text;version=1.0.0"})
    assert (response.status_code, response["Content-Type"]) == (200, "text/plain; version=0.0.4; charset=utf-8")
    families = text_string_to_metric_families(response.content.decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_a_probe_fails_while_work_is_overdue(stall, invoice, caplog):
    person("probe", "monitor_processinstance")
    probe = Client(headers={"Authorization": "Basic " + b64encode(b"probe:probe").decode()})
    stall()
    healthy = probe.read("health/")
    assert (healthy["ok"], healthy["open_incidents"], healthy["worker_seen_at"]) == (True, 1, None)

    Heartbeat.beat(Beat.WORKER)
    flows.start("Flow", invoice).tokens.update(due=F("due") - 600)
    ailing = probe.read("health/", 503)
    assert (ailing["ok"], ailing["oldest_overdue_seconds"] >= 600) == (False, True)
    assert ailing["worker_seen_at"]
    assert [record.levelname for record in caplog.records if record.name == "django.request"] == ["WARNING"]
    probe.read("instances/", 403)


def test_the_overview(api, stall):
    stall(2)
    publish("work: delegate: noop", name="Idle")
    flow, idle = api.read("overview/")["results"]
    assert (flow["process"], flow["stalled"], flow["running"], sum(flow["failures_by_hour"])) == ("Flow", 2, 0, 4)
    assert (idle["process"], idle["stalled"], idle["failures_by_hour"]) == ("Idle", 0, [0] * 24)


def test_metrics(api, stall, outage, invoice):
    first, _ = stall(2)
    outage.down = False
    flows.retry(first)
    advance()
    flows.start("Flow", invoice)
    Token.objects.update(due=F("due") - 600)
    flows.pause("Flow", "mark")

    before = scrape(api)
    merge_statistics()
    for metrics in (before, scrape(api)):
        assert metrics["flows_attempts_total", "0", "failed", "Flow", "send"] == 4
        assert metrics["flows_attempts_total", "", "succeeded", "Flow", "send"] == 1
        assert metrics["flows_attempt_duration_seconds_count", "Flow", "send"] == 5
        assert metrics["flows_attempt_duration_seconds_bucket", "300.0", "Flow", "send"] == 5
        assert metrics["flows_attempt_duration_seconds_sum", "Flow", "send"] > 0
        assert [metrics["flows_instances", state, "Flow"] for state in ("stalled", "completed", "waiting")] == [1, 1, 0]
        assert metrics["flows_open_incidents", "Flow"] == metrics["flows_backlog",] == 1
        assert metrics["flows_oldest_overdue_seconds",] >= 600
        assert (metrics["flows_healthy",], metrics["flows_paused", "", "Flow", "mark"]) == (0, 1)


def test_breaker_metrics_keep_a_name_as_text(api, stall):
    stall(8, policy="""retry: {count: 3, every: PT1S}, breaker: 'a "b" \\c'""")
    metrics = scrape(api)
    assert (metrics["flows_breaker_open", 'a "b" \\c'], metrics["flows_breaker_held", 'a "b" \\c']) == (1, 8)


def test_without_the_extra_the_answer_says_what_to_install(api, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert "django-durable-flows[metrics]" in api.read("metrics/", 404)["message"]
