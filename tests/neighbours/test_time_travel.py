"""Users' tests that set the time with freezegun or time-machine."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import freezegun
import pytest
import time_machine
from django.utils import timezone

import flows
from flows.db import clock
from flows.testing import advance, assert_path, failing
from tests.shop.models import Invoice
from tests.support import fresh, publish

pytestmark = pytest.mark.django_db

#: 09:00 in Berlin, on the day before summer time begins.
SATURDAY = datetime(2030, 3, 30, 8, tzinfo=UTC)
STAMP = 'stamp: setField: sentAt, value: "{now}"'


@pytest.fixture(params=[freezegun.freeze_time, lambda to: time_machine.travel(to, tick=False)], ids=["gun", "machine"])
def frozen(request):
    return request.param


def start():
    invoice = Invoice.objects.create()
    flows.start("Flow", invoice)
    advance()
    return invoice


@pytest.mark.parametrize("moment", [SATURDAY, datetime(2001, 2, 3, tzinfo=UTC)])
def test_now_is_the_tests_time_and_then_the_real_one_again(frozen, moment):
    publish(STAMP)
    with frozen(moment):
        clock.read()
        assert fresh(start()).sent_at == moment
    assert abs(fresh(start()).sent_at - timezone.now()) < timedelta(seconds=30)


@pytest.mark.parametrize(("after", "hours"), [("P1D", 23), ("PT24H", 24)])
def test_a_timer_fires_when_the_time_is_moved_over_a_change_of_the_clocks(frozen, settings, after, hours):
    settings.TIME_ZONE = "Europe/Berlin"
    publish(f"hold wait: after: {after}", STAMP)
    due = SATURDAY + timedelta(hours=hours)
    with frozen(SATURDAY) as traveller:
        invoice = start()
        for moment in (due - timedelta(seconds=1), due):
            traveller.move_to(moment)
            advance()
    assert fresh(invoice).sent_at == due


def test_advance_skips_time_that_stands_still(frozen):
    publish("hold wait: after: PT0.1S", "work: delegate: noop, retry: {count: 3, every: PT3.3S}")
    with frozen(SATURDAY + timedelta(microseconds=123457)), failing("work", times=3):
        invoice = start()
        advance(timedelta(seconds=9.9))
        assert_path(invoice, "hold")
        advance(timedelta(seconds=0.1))
        assert_path(invoice, "hold", "work")


def test_the_first_definition_may_be_read_while_freezegun_has_replaced_the_date_classes():
    script = """
import django, freezegun
django.setup()
from flows import language
steps = "[{name: a, kind: serviceTask, args: {set: {dueDate: 2031-01-02, sentAt: '2031-01-02 10:00'}}}]"
with freezegun.freeze_time("2030-01-01"):
    (process,) = language.parse(f"processes: [{{name: P, record: Invoice, steps: {steps}}}]")
print(*process.steps["a"].setter.values.values())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.startswith("2031-01-02 2031-01-02 10:00"), result.stderr
