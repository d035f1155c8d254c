"""Choosing instances, confirming, and `retry`, `skip`, `route`, `cancel`, `rerun` and `migrate`."""

import getpass
from io import StringIO

import pytest

import flows
from flows.models import HistoryEntry, Incident, ProcessInstance
from flows.testing import advance
from tests.admin import scenes
from tests.shop.models import Invoice
from tests.support import fresh, publish, raises

DONE = "done: setField: status, value: sent"


@pytest.fixture
def outage(db, delegate):
    """Three stalled instances of Flow, two of them for one cause. Clearing `causes` ends the outage."""
    causes = {"A": ("Mailbox 1001 is full", 20001), "B": ("Mailbox 1002 is full", 20001), "C": ("No route", 20002)}

    def send(step):
        if step.record.number in causes:
            raise flows.PermanentError(*causes[step.record.number])

    delegate("send", send)
    publish("send: delegate: send", DONE)
    instances = [flows.start("Flow", Invoice.objects.create(number=number)) for number in causes]
    advance()
    causes.clear()
    return instances


def states():
    advance()
    return list(ProcessInstance.objects.order_by("pk").values_list("state", flat=True))


def choices(outage):
    first, second, third = outage
    return {
        "ids": ([first.pk, third.pk], [0, 2]),
        "all": (["--all"], [0, 1, 2]),
        "process": (["--process", "Flow"], [0, 1, 2]),
        "step": (["--step", "send"], [0, 1, 2]),
        "code": (["--code", 20002], [2]),
        "group": (["--group", first.incidents.get().group], [0, 1]),
        "state": (["--state", "stalled"], [0, 1, 2]),
        "record": (["--record", f"shop.Invoice:{second.record_key}"], [1]),
        "narrowed": ([second.pk, third.pk, "--code", 20001], [1]),
    }


@pytest.mark.parametrize("way", ["ids", "all", "process", "step", "code", "group", "state", "record", "narrowed"])
@pytest.mark.parametrize(("subcommand", "state"), [("retry", "completed"), ("cancel", "cancelled")])
def test_only_the_chosen_instances_are_acted_on(outage, run, way, subcommand, state):
    arguments, chosen = choices(outage)[way]
    assert run(subcommand, *arguments, "--yes").endswith(f": {len(chosen)}.\n")
    assert states() == [state if index in chosen else "stalled" for index in range(3)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Say which instances"),
        (["--process", ""], "not empty"),
        (["--process", "Flw"], "No process named 'Flw'"),
        (["--step", "snd"], "No step of any process is named 'snd'"),
        ([987654321], "no instance with the id 987654321"),
        ([10**30], "invalid number"),
        (["--record", "42"], "--record takes MODEL:KEY"),
        (["--record", "shop.Invoice:x"], "'x' is not a key of shop.Invoice"),
    ],
)
def test_a_mistaken_choice_is_refused(outage, run, arguments, words):
    assert words in run.refused("cancel", *arguments, "--yes")
    assert states() == ["stalled"] * 3


@pytest.mark.parametrize(("typed", "state"), [("y\n", "cancelled"), ("\n", "stalled"), ("no\n", "stalled")])
def test_it_asks_with_the_count(outage, run, monkeypatch, typed, state):
    monkeypatch.setattr("sys.stdin", StringIO(typed))
    (run if state == "cancelled" else run.refused)("cancel", "--all")
    assert "Cancel 3 instances?" in run.output
    assert f"shop.invoice:{outage[0].record_key}" in run.output
    assert states() == [state] * 3


def test_with_nobody_to_ask_nothing_is_done(outage, run, monkeypatch):
    monkeypatch.setattr("sys.stdin", StringIO())
    assert "--yes" in run.refused("retry", "--all")
    assert states() == ["stalled"] * 3


def test_an_instance_that_starts_during_the_question_is_left_alone(outage, run, monkeypatch, invoice):
    monkeypatch.setattr("builtins.input", lambda: flows.start("Flow", invoice) and "yes")
    run("cancel", "--all")
    assert states() == ["cancelled"] * 3 + ["completed"]


def test_the_history_says_who_and_why(outage, run):
    run("retry", outage[0].pk, "--no-input", "--reason", "The relay is back")
    run("skip", outage[1].pk, "--no-input", "--by", "on-call")
    said = HistoryEntry.objects.filter(kind__in=["retried", "skipped"]).order_by("pk").values_list("actor", "message")
    assert list(said) == [(f"{getpass.getuser()} (command line)", "The relay is back"), ("on-call (command line)", "")]
    assert states() == ["completed", "completed", "stalled"]


def test_it_reports_what_was_queued_and_what_was_skipped(outage, run):
    first, second, _ = outage
    run("retry", first.pk, "-y")
    assert run("retry", first.pk, second.pk, "-y").splitlines() == [
        "Queued for a retry: 1.",
        "Skipped 1: The instance has no failing step.",
    ]
    assert run.refused("route", "--all", "-y") == "Nothing was done."
    assert "Skipped 1: The step has no onError." in run.output
    assert run("retry", "--code", 20001, "-y") == "No instance matches.\n"


def test_a_retrying_step_is_routed_and_then_run_again(invoice, delegate, run):
    delegate("send", raises(OSError("down")))
    publish(
        "send: delegate: send, retry: {count: 5, every: PT1H}, onError: failed",
        f"{DONE}, next: end",
        "failed: setField: status, value: failed",
    )
    flows.start("Flow", invoice)
    advance()
    assert run("route", "--state", "retrying", "-y") == "Queued on the error route: 1.\n"
    assert (states(), fresh(invoice).status) == (["completed"], "failed")
    delegate("send")
    assert run("rerun", "--step", "done", "-y") == "No instance matches.\n"
    assert run("rerun", "--step", "send", "-y") == "Queued to run again: 1.\n"
    assert (states(), fresh(invoice).status) == (["completed"], "sent")


def test_a_filter_leaves_an_instances_other_branches_alone(invoice, delegate, run):
    delegate("broken", raises(flows.PermanentError("no")))
    delegate("flaky", raises(OSError("down")))
    publish(
        "both parallel: branches: [left, middle, right], next: end",
        "left: delegate: broken",
        "middle: delegate: broken",
        "right: delegate: flaky, retry: {count: 5, every: PT1H}",
    )
    instance = flows.start("Flow", invoice)
    advance()
    run("skip", "--step", "left", "-y")
    assert [incident.step for incident in Incident.objects.open()] == ["middle"]
    run("skip", "--step", "right", "-y")
    assert sorted(token.step for token in instance.tokens.all()) == ["both", "middle"]


def test_a_healthy_external_task_is_skipped_only_when_asked_for(invoice, run):
    publish("work: topic: ledger")
    flows.start("Flow", invoice)
    advance()
    assert run("skip", "--all", "-y") == "No instance matches.\n"
    run("skip", "--state", "waiting", "-y")
    assert states() == ["completed"]


def test_migrate_says_which_cannot_move_and_moves_them_with_a_map(outage, run):
    publish("deliver: delegate: noop", DONE)
    can, cannot, _ = run("migrate", "--process", "Flow", "--dry-run").splitlines()
    assert can == "Can move: 0."
    assert cannot.startswith("Cannot move 3: It is at send, which version 2 does not have.")
    assert cannot.endswith(f"Ids: {' '.join(str(instance.pk) for instance in outage)}.")
    arguments = ["migrate", "--process", "Flow", "--to", 2, "--map", "send=deliver"]
    assert run(*arguments, "--dry-run").startswith("Can move: 3.")
    assert not ProcessInstance.objects.filter(definition__version=2).exists()
    assert run(*arguments, "-y").startswith("Moved: 3.")
    assert run(*arguments, "-y") == "No live instance on an older version matches.\n"
    run("retry", "--step", "deliver", "-y")
    assert states() == ["completed"] * 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--all", "--to", 2], "give --process"),
        (["--process", "Flow", "--to", 7], "has no version 7"),
        (["--process", "Flow", "--map", "send=nope"], "no step named 'nope'"),
        (["--process", "Flow", "--map", "send=deliver", "--map", "send=done"], "two different values"),
    ],
)
def test_a_mistaken_migration_is_refused(outage, run, arguments, words):
    publish("deliver: delegate: noop", DONE)
    assert words in run.refused("migrate", *arguments, "-y")
    assert not ProcessInstance.objects.filter(definition__version=2).exists()


def test_cancel_reaches_an_instance_that_is_stalled_at_its_abort_step(run, invoice):
    scenes.stalled_after_abort(invoice)
    assert run("cancel", "--process", "Flow", "-y") == "Cancelled: 1.\n"


def test_an_id_alone_does_not_skip_external_work_that_only_waits(run, invoice):
    publish("charge: topic: pay")
    instance = flows.start("Flow", invoice)
    advance()
    assert run.refused("skip", instance.pk, "-y") == "Nothing was done."
    assert run("skip", instance.pk, "--step", "charge", "-y") == "Queued to go on without the step: 1.\n"


def test_cancel_says_what_would_stay_done_and_undoes_when_asked(run, invoice, delegate, monkeypatch):
    undone = delegate("refund")
    publish("charge: delegate: noop, undo: refund", "rest wait: after: P1D")
    instance = flows.start("Flow", invoice)
    advance()
    monkeypatch.setattr("builtins.input", lambda: "n")
    run.refused("cancel", instance.pk)
    assert "Without --undo, 1 completed step will stay done." in run.output
    run("cancel", instance.pk, "--undo", "-y")
    advance()
    assert len(undone) == 1
