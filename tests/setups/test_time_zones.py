"""Timers and dates across both changes of summer time, with USE_TZ off."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import Group

import flows
from flows.models import ProcessInstance, UserTask
from flows.testing import advance
from tests.setups.programs import cluster
from tests.setups.workload import audit, publish_billing
from tests.shop.models import Invoice
from tests.support import fresh, publish

ZONE = ZoneInfo("Europe/Berlin")
MARGIN = timedelta(minutes=10)


def now():
    return datetime.now(UTC)


def midnight(day):
    return datetime.combine(day, time(), ZONE).astimezone(UTC)


def instant(stored):
    return (stored if stored.tzinfo else stored.replace(tzinfo=ZONE)).astimezone(UTC)


@pytest.fixture(params=[23, 25], ids=["spring", "autumn"])
def odd_day(request):
    """The next day, a few days off at least, that has so many hours."""
    days = (now().date() + timedelta(days=ahead) for ahead in range(3, 400))
    return next(day for day in days if midnight(day + timedelta(1)) - midnight(day) == timedelta(hours=request.param))


@pytest.fixture(autouse=True)
def _naive(settings, db):
    settings.USE_TZ, settings.TIME_ZONE = False, ZONE.key


def assert_ends_at(instance, moment):
    advance(moment - now() - MARGIN)
    assert fresh(instance).state == "running"
    advance(2 * MARGIN)
    assert fresh(instance).state == "completed"


def test_a_duration_in_hours_is_elapsed_time(odd_day):
    hours = (midnight(odd_day) - now()) // timedelta(hours=1) + 12
    publish(f"rest wait: after: PT{hours}H")
    assert_ends_at(flows.start("Flow", Invoice.objects.create()), now() + timedelta(hours=hours))


def test_a_wait_ends_at_the_local_time_in_its_field(odd_day):
    noon = datetime.combine(odd_day, time(12), ZONE)
    publish("rest wait: until: sentAt")
    invoice = Invoice.objects.create(sent_at=noon.replace(tzinfo=None))
    assert_ends_at(flows.start("Flow", invoice), noon.astimezone(UTC))


@pytest.mark.parametrize("use_tz", [False, True])
def test_a_task_lasts_to_the_end_of_its_last_local_day(odd_day, use_tz, settings):
    settings.USE_TZ = use_tz
    Group.objects.create(name="clerks")
    publish("check userTask: assignee: clerks, expire: {until: dueDate, then: end}")
    assert_ends_at(flows.start("Flow", Invoice.objects.create(due_date=odd_day)), midnight(odd_day + timedelta(1)))
    assert UserTask.objects.get().state == "withdrawn"


def test_now_is_the_local_time_and_date(odd_day):
    # Half past midnight, when it is still the day before in UTC.
    moment = midnight(odd_day + timedelta(1)) + timedelta(minutes=30)
    delay = moment - now()
    publish(f"rest wait: after: PT{int(delay.total_seconds())}S", "stamp: set: {sentAt: '{now}', dueDate: '{now}'}")
    invoice = Invoice.objects.create()
    flows.start("Flow", invoice)
    advance(delay + MARGIN)
    assert abs(instant(fresh(invoice).sent_at) - moment) < MARGIN
    assert fresh(invoice).due_date == odd_day + timedelta(1)


def test_the_test_kit_leaves_an_instances_times_as_far_back_as_it_skipped(odd_day):
    skipped = midnight(odd_day + timedelta(1)) - now()
    publish(f"rest wait: after: PT{int(skipped.total_seconds())}S")
    instance = flows.start("Flow", Invoice.objects.create())
    advance(skipped + timedelta(seconds=60))
    instance = fresh(instance)
    assert abs(instant(instance.ended_at) - now()) < MARGIN
    assert abs(instant(instance.started_at) - (now() - skipped)) < MARGIN


@pytest.mark.django_db(transaction=True)
def test_a_cluster_runs_without_time_zone_support(log):
    publish_billing()
    for number in range(4):
        Invoice.objects.create(number=number, urgent=number == 0)
    with cluster(log, USE_TZ=False, TIME_ZONE=ZONE.key):
        audit(4)
    stamps = [*Invoice.objects.values_list("sent_at"), *ProcessInstance.objects.values_list("started_at", "ended_at")]
    assert all(stamp.tzinfo is None and abs(instant(stamp) - now()) < MARGIN for row in stamps for stamp in row)
