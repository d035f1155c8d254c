"""Runs on the checkout, after `migrate`, in order. It uses only what the manual documents, so refactoring spares it."""

from collections import Counter
from datetime import datetime, timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection
from django.test import Client
from django.utils import timezone
from django_q.models import Failure, OrmQ, Schedule
from django_q.scheduler import scheduler

import errorcodes
import flows
from flows.models import HistoryEntry, Incident, ProcessInstance

from . import rest
from .conftest import LOG
from .flows import CLOSED, SECRET
from .left import LEFT, Flow, eventually, like
from .models import Contact, Parcel, pay, save

SIZE = {"kg": 2.5, "label": "größer"}
CAUSE = "EngineError: The depot is closed."


def user(name):
    return User.objects.get(username=name)


def refusal(operation, *arguments):
    with pytest.raises(errorcodes.EngineError) as raised:
        operation(*arguments)
    return raised.value.code


def tables_holding(text):
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names(cursor)
        return [table for table in tables if text in repr(cursor.execute(f'SELECT * FROM "{table}"').fetchall())]


def test_the_api_shows_what_it_showed():
    shown = rest.everything()
    for part, old in LEFT["shown"].items():
        assert like(old, shown[part]) == old, f"The {part} have changed."
    assert sum(count for name, count in shown["metrics"].items() if name.startswith("flows_attempts_total")) > 40
    assert SECRET not in repr(shown)


def test_the_admin_shows_each_instance_and_no_secret():
    client = Client()
    client.force_login(user("operator"))
    for pk in LEFT["ids"].values():
        page = client.get(f"/admin/flows/processinstance/{pk}/change/", follow=True)
        assert page.status_code == 200 and f"#{pk}" in page.text and SECRET not in page.text


@pytest.mark.usefixtures("cluster")
class TestUnderACluster:
    def test_ready(self):
        Flow("ready").reaches("completed", "pack succeeded 1, done passed", "pack 1")

    def test_reported_success_is_not_called_again(self):
        flow = Flow("reported")
        flow.reaches("running", "lock succeeded 1")
        assert flow.shown["vars"] == {"pin": "********", "size": SIZE}
        flows.cancel(flow.instance)

    def test_reported_failure(self):
        flow = Flow("reported failure")
        flow.reaches("completed", "pack failed 1, pack succeeded 2, done passed", "pack 2")
        assert (flow.history[0]["code"], flow.history[0]["message"]) == (CLOSED, CAUSE)

    def test_unread_event(self):
        Flow("unread event").reaches("completed", "pay passed")

    def test_kept_event(self):
        flow = Flow("kept event")
        flows.skip(flow.instance)
        flow.reaches("completed", "pack skipped, pay passed")

    def test_retrying_later(self):
        flow = Flow("retrying later")
        flow.assert_untouched()
        flows.retry(flow.instance)
        flow.reaches("completed", "pack retried, pack succeeded 2, done passed", "pack 2")

    def test_stalled(self):
        flow = Flow("stalled")
        flow.assert_untouched()
        flows.retry(flow.instance.incidents.get())
        flow.reaches("completed", "pack retried, pack succeeded 3, done passed", "pack 3")
        assert flow.instance.incidents.get().resolution == "retried"

    def test_routed(self):
        flow = Flow("routed")
        flows.rerun(flow.instance)
        flow.reaches("completed", "pack rerun, pack succeeded 2", "pack 2")
        assert flow.instance.incidents.get().resolution == "rerun"

    def test_held(self):
        held = [Flow("held"), Flow("held too")]
        for flow in held:
            flow.assert_untouched()
        flows.close_breaker("carrier")
        for flow in held:
            flow.reaches("completed", "book succeeded 2", "book 2")

    def test_paused_on_an_error_route(self):
        flow = Flow("paused")
        flow.assert_untouched()
        flows.resume("Routed", "giveUp")
        flow.reaches("completed", "giveUp passed")
        assert (flow.instance.record.note, flow.instance.record.code) == (CAUSE, CLOSED)

    @pytest.mark.parametrize(("name", "attempt", "retries"), [("offered", 1, None), ("offered again", 2, 4)])
    def test_offered(self, name, attempt, retries):
        flow = Flow(name)
        (task,) = rest.fetch_and_lock("bike", name)
        assert (task["activityInstanceId"], task["retries"]) == (flow.keys["ship"], retries)
        rest.answer(task, "complete")
        flow.reaches("completed", f"ship succeeded {attempt}")

    def test_locked(self):
        flow = Flow("locked")
        assert rest.fetch_and_lock("bike", "locked") == []
        rest.answer(LEFT["locked"], "complete", variables={"receipt": {"value": "R-1"}})
        flow.reaches("completed", "ship succeeded 1")
        assert (flow.shown["vars"], flow.history[0]["actor"]) == ({"receipt": "R-1"}, "van")

    def test_claimed_task(self):
        flow = Flow("claimed")
        task = flow.instance.tasks.get()
        assert refusal(flows.complete_task, task, user("bob"), "reject") == errorcodes.Code.WRONG_STATE
        flows.complete_task(task, user("ann"), "reject", {"note": "Too heavy."})
        flow.reaches("completed", "review completed, verdict passed")
        assert flow.instance.record.note == "Too heavy."

    def test_last_action(self):
        pay("approved")
        Flow("approved").reaches("completed", "pay passed, again passed, pack succeeded 1", "pack 1")

    def test_abandoned_task(self):
        flow = Flow("abandoned")
        flow.reaches("running", "review noted")
        flows.complete_task(flow.instance.tasks.get(), user("bob"), "reject")
        flow.reaches("completed", "review noted, review completed, verdict passed")

    def test_side_path_ends_at_its_closed_task(self):
        flow = Flow("side path")
        flow.assert_untouched()
        flows.complete_task(flow.instance.tasks.get(), user("ann"))
        pay("side path")
        flow.reaches("completed", "review completed, pay passed")

    def test_stalled_wait_keeps_its_task_and_timer(self):
        flow = Flow("stalled wait")
        Group.objects.create(name="night")
        flows.retry(flow.instance)
        flow.reaches("running", "review retried, review noted")
        task = flow.instance.tasks.get()
        timer = datetime.fromisoformat(flow.shown["steps"][0]["timer_at"])
        assert abs(timer - task.created_at - timedelta(days=1)) < timedelta(milliseconds=10)
        flows.complete_task(task, user("operator"))

    def test_nested_branches(self):
        flow = Flow("nested")
        flows.retry(flow.instance.incidents.get(step="pack"))
        flow.reaches("stalled", history := "pack retried, pack succeeded 2", "pack 2")
        pay("nested")
        flow.reaches("stalled", history := f"{history}, pay passed, inner passed, seal succeeded 1", "pack 2, seal 1")
        flows.retry(flow.instance)
        history = f"{history}, weigh retried, weigh succeeded 2, outer passed, close succeeded 1"
        flow.reaches("completed", history, "pack 2, seal 1, weigh 2, close 1")

    def test_secret(self):
        flow = Flow("secret")
        assert flow.shown["vars"] == {"pin": "********", "size": SIZE}
        assert tables_holding(SECRET)
        pay("secret")
        flow.reaches("completed", "pay passed, open succeeded 1, close succeeded 1", "open 1, close 1")
        assert [call["vars"] for call in flow.calls] == [{"pin": SECRET, "size": SIZE}, {"size": SIZE}]
        assert tables_holding(SECRET) == []

    @pytest.mark.parametrize("name", ["erased secret", "compensated", "completed"])
    def test_what_could_not_be_rerun_still_cannot(self, name):
        assert refusal(flows.rerun, Flow(name).instance) == errorcodes.Code.WRONG_STATE

    @pytest.mark.parametrize(
        ("name", "state", "step", "undone"),
        [
            ("compensating", "completed", "rollBack", ["charge", "reserve"]),
            ("aborted", "cancelled", "tidy", ["label", "charge", "reserve"]),
        ],
    )
    def test_compensating(self, name, state, step, undone):
        flow = Flow(name)
        flows.retry(flow.instance.incidents.open().get())
        attempts = [2] + [1] * (len(undone) - 1)
        history = ", ".join([f"{step} retried", *(f"{step} succeeded {n}" for n in attempts), f"{step} passed"])
        flow.reaches(state, history, ", ".join(f"{step} {n}" for n in attempts))
        keys = {call["step"]: call["key"] for call in flow.calls_before}
        assert [call["undoes"] for call in flow.calls] == [keys[each] for each in undone]

    def test_wait_on_a_date_hears_it_change(self):
        flow = Flow("dated")
        flow.assert_untouched()
        save("dated", due=timezone.now())
        flow.reaches("completed", "store passed")

    def test_deleted_record(self):
        flow = Flow("deleted")
        flows.retry(flow.instance)
        flow.reaches("completed", "forget retried, forget succeeded 2", "forget 2")
        assert flow.calls[0]["due"] == flow.calls_before[0]["due"] == "2031-05-06 07:08:09+00:00"

    def test_each_instance_stays_on_its_version(self):
        pay("old version")
        pay("migrated")
        Flow("old version").reaches("completed", "pay passed")
        Flow("migrated").reaches("completed", "settle passed, pack succeeded 1", "pack 1")

    def test_a_trigger_starts_once_for_a_record(self):
        Parcel.objects.create(name="new")
        for name in ("triggered", "new"):
            assert ProcessInstance.objects.for_record(save(name, note="trigger", code=1)).count() == 1

    def test_a_start_is_not_repeated_under_its_key(self):
        flow = Flow("keyed")
        assert flows.start("Plain", flow.instance.record, idempotency_key="order-1").pk == flow.pk

    def test_the_cluster_takes_a_message_to_its_wait(self):
        flows.publish("processes: [{name: P, record: Parcel, steps: [{name: w, kind: wait, args: {message: paid}}]}]")
        instance = flows.start("P", Parcel.objects.create(name="paid"))
        eventually(instance.tokens.filter(state="waiting", due=None).count, 1)
        flows.send("paid", instance.business_key)
        eventually(instance.tokens.count, 0)

    def test_the_schedule_sweeps(self):
        instance = flows.start("Approval", Parcel.objects.create(name="swept"))
        eventually(instance.tasks.count, 1)
        flows.claim_task(instance.tasks.get(), user("bob"))
        User.objects.filter(username="bob").update(is_active=False)
        # The cluster's own scheduler looks only every 30 s.
        Schedule.objects.update(next_run=timezone.now())
        scheduler()
        eventually(lambda: instance.tasks.get().claimed_by, None)
        flows.cancel(instance)

    # These wait for a timer or a lease, so they come last.

    def test_timer(self):
        flow = Flow("timer")
        flow.reaches("completed", "rest passed")
        fired, due = flow.history[0]["at"], flow.shown_before["steps"][0]["timer_at"]
        assert datetime.fromisoformat(fired) >= datetime.fromisoformat(due)

    def test_retrying_has_only_the_attempts_that_were_left(self):
        flow = Flow("retrying")
        flow.reaches("stalled", "pack failed 5, pack failed 6, pack stalled", "pack 5, pack 6")
        assert len(set(flow.instance.incidents.values_list("group"))) == 1
        flows.skip(flow.instance)

    def test_running_under_a_lease(self):
        Flow("running").reaches("completed", "pack noted, pack succeeded 1, done passed", "pack 1")

    def test_a_suspect_is_charged_with_the_death(self):
        flow = Flow("suspect")
        flow.reaches("completed", "pack failed 1, pack succeeded 1, done passed", "pack 1")
        assert flow.history[0]["code"] == errorcodes.Code.WORKER_LOST

    def test_died_advancing(self):
        Flow("died advancing").reaches("completed", "done passed")

    def test_fan_out_goes_on_from_its_last_row(self):
        flow = Flow("fan-out")
        flow.reaches("completed", "tell noted, tell noted, tell succeeded 1", "c@example.com, d@example.com")
        assert flow.history[1]["message"] == "Mailed c@example.com, d@example.com."
        assert sorted(flow.history[-1]["message"].split(", ")) == ["0 failed", "0 skipped", "4 sent"]
        assert list(Contact.objects.values_list("delivery", flat=True)) == ["sent"] * 4

    def test_everything_has_ended_with_its_earlier_history(self):
        eventually(lambda: list(ProcessInstance.objects.live()), [])
        assert list(Incident.objects.open()) == []
        for name in ("completed", "compensated", "erased secret", "triggered", "keyed"):
            Flow(name).assert_untouched()

    def test_the_metrics_count_the_attempts_of_both_versions(self):
        def counted():
            totals = {name: count for name, count in rest.attempt_metrics().items() if "attempts_total" in name}
            return {kind: sum(n for name, n in totals.items() if f'"{kind}"' in name) for kind in attempts}

        attempts = Counter(HistoryEntry.objects.filter(kind__in=["succeeded", "failed"]).values_list("kind", flat=True))
        eventually(counted, dict(attempts))

    def test_no_task_of_django_q_has_failed(self):
        eventually(OrmQ.objects.filter(pk__in=LEFT["messages"]).count, 0)
        assert list(Failure.objects.values_list("func", "result")) == []
        assert Schedule.objects.count() == 1
        log = LOG.read_text("utf-8")
        assert "[Q] ERROR" not in log and SECRET not in log
