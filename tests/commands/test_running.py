"""`start`, `status`, `health`, the controls, and `prune`."""

import re
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db.models import F

import flows
from errorcodes import Code
from flows.models import Breaker, Heartbeat, Incident, ProcessInstance, Token
from flows.models.workers import Beat
from flows.testing import advance
from tests.shop.models import Invoice
from tests.support import fresh, publish, raises

AWKWARD = "[bold red]x[/] :smile: \x1b[2J\x9b31m\u202e"


class Screen(StringIO):
    def isatty(self):
        return True


def test_start_takes_records_and_vars(invoice, run, monkeypatch):
    publish("work: delegate: noop", head="record: Invoice\nvars: [{name: region}, {name: seats}]")
    monkeypatch.setattr("sys.stdin", StringIO('{"seats": 3}'))
    said = run("start", "Flow", invoice.pk, "--var", "region=eu=west", "--vars", "-")
    instance = ProcessInstance.objects.for_record(invoice).get()
    assert instance.vars == {"region": "eu=west", "seats": 3}
    assert said == f"Started Flow #{instance.pk} for shop.invoice:{invoice.pk}.\n"


def test_start_needs_no_record_where_the_process_has_none(db, run):
    publish("work: delegate: noop", head="")
    assert run("start", "Flow", "--idempotency-key", "once") == run("start", "Flow", "--idempotency-key", "once")
    assert ProcessInstance.objects.count() == 1


def test_start_takes_every_record_that_matches(invoice, run, monkeypatch):
    publish("work: delegate: noop")
    paid = Invoice.objects.bulk_create([Invoice(status="paid"), Invoice(status="paid")])
    monkeypatch.setattr("sys.stdin", StringIO("y\n"))
    assert "for 2 records?" in run("start", "Flow", "--where", "status=paid")
    assert {instance.record for instance in ProcessInstance.objects.all()} == set(paid)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "needs a record"),
        (["{pk}", "0"], f"no invoice with the key '0'. (code {Code.NOT_FOUND:d})"),
        (["x"], "no invoice with the key 'x'"),
        (["{pk}", "--vars", "[1]"], "must be a JSON object"),
        (["{pk}", "--vars", "nope"], "is not JSON"),
        (["{pk}", "--var", "a=1"], "declares no var 'a'"),
        (["--where", "colour=red"], "Cannot resolve keyword 'colour'"),
        (["--where", "total=much"], "must be a decimal"),
        (["{pk}", "--all"], "take no records' keys"),
    ],
)
def test_a_mistaken_start_starts_nothing(invoice, run, arguments, words):
    publish("work: delegate: noop")
    assert words in run.refused("start", "Flow", *(each.format(pk=invoice.pk) for each in arguments))
    assert not ProcessInstance.objects.exists()


@pytest.fixture
def trouble(db, delegate):
    delegate("send", raises(flows.PermanentError(f"{AWKWARD} {'long ' * 40}end", 20001)))
    publish("send: delegate: send, breaker: mail")
    for _ in range(2):
        flows.start("Flow", Invoice.objects.create())
    advance()
    flows.pause("Flow", "send", by=f"on-call {AWKWARD}", reason=AWKWARD)


def test_status_is_a_line_a_row_when_piped(trouble, run):
    rows = [" ".join(line.split()) for line in run("status").splitlines()]
    assert "Flow v1 0 0 0 2 0 0" in rows
    group = Incident.objects.first().group
    assert any(re.fullmatch(rf"{group} 2 Flow send 20001 .* long end", row) for row in rows)
    assert "mail closed 0" in rows
    assert any(row.startswith("step send of Flow") and "on-call" in row for row in rows)
    assert rows[-1].startswith("Healthy")
    assert all(line == line.rstrip() and line.isprintable() for line in run.output.splitlines())


def test_users_text_cannot_drive_a_terminal(trouble, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("TERM", "xterm")
    screen = Screen()
    call_command("flows", "status", stdout=screen, no_color=False)
    assert "\x1b[1m" in screen.getvalue()
    unstyled = re.sub(r"\x1b\[[\d;]*m", "", screen.getvalue())
    assert r"[bold red]x[/] :smile: \x1b[2J\x9b31m\u202e" in unstyled
    assert all(line.isprintable() for line in unstyled.splitlines())


def test_a_terminal_is_shown_progress(trouble, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = Screen()
    call_command("flows", "retry", "--all", "--yes", stdout=screen)
    assert "2/2" in screen.getvalue()


def test_health_fails_while_work_is_overdue(invoice, run):
    publish("work: delegate: noop")
    flows.start("Flow", invoice)
    assert run("health").startswith("Healthy")
    Token.objects.update(due=F("due") - 600)
    assert "Work is overdue by 0:10:" in run.refused("health")
    assert "Work is overdue" in run("status")
    Heartbeat.beat(Beat.WORKER)
    assert "busy with a backlog" in run("health")
    advance()
    assert run("health").startswith("Healthy")


def test_only_health_skips_the_checks(db, settings):
    settings.FLOWS = {"KEPT": None}
    call_command("flows", "health", skip_checks=False)
    with pytest.raises(SystemCheckError, match="KEPT"):
        call_command("flows", "status", skip_checks=False)


@pytest.mark.parametrize("scope", [["Flow"], ["Flow", "work"], ["--breaker", "mail"]])
def test_nothing_is_called_between_pause_and_resume(invoice, delegate, run, scope):
    calls = delegate("work")
    publish("work: delegate: work, breaker: mail")
    assert run("pause", *scope, "--reason", "maintenance").startswith("Paused")
    assert "already paused" in run("pause", *scope)
    flows.start("Flow", invoice)
    advance()
    assert not calls
    assert run("resume", *scope).endswith("queued 1 step.\n")
    advance()
    assert len(calls) == 1


def test_resuming_what_is_not_paused_names_what_is(trouble, run):
    assert "no pause of process Flow. Paused now: step send of Flow." in run.refused("resume", "Flow")


def test_a_breaker_is_closed_by_hand(invoice, delegate, run):
    delegate("work", raises(flows.RetryAfter(3600)))
    publish("work: delegate: work, breaker: mail")
    flows.start("Flow", invoice)
    advance()
    assert re.search(r"mail +open", run("status"))
    run("close-breaker", "mail")
    assert not Breaker.objects.get().is_open
    assert "No step names a breaker 'male'" in run.refused("close-breaker", "male")


def test_a_process_that_is_off_starts_nothing(invoice, run):
    publish("work: delegate: noop")
    run("off", "Flow")
    assert "Flow v1 (off)" in run("status", "Flow")
    assert run.refused("start", "Flow", invoice.pk) == f"Flow is switched off. (code {Code.WRONG_STATE:d})"
    run("on", "Flow")
    assert run("start", "Flow", invoice.pk).startswith("Started")


def test_prune_follows_the_setting(invoice, run, settings):
    publish("work: delegate: noop")
    instance = flows.start("Flow", invoice)
    advance(timedelta(days=2))
    assert "kept for ever" in run("prune")
    assert fresh(instance).state == "completed"
    settings.FLOWS = {"KEEP": "P1D"}
    assert run("prune") == "Pruned 1 instance.\n"
    assert not ProcessInstance.objects.exists()
