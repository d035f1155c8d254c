"""save() stores what was changed on that copy, and keeps the rest as it is stored."""

import copy
import pickle
from contextlib import suppress

import django
import pytest
from django.db import IntegrityError, connection, models, transaction
from django.db.models.signals import pre_save

from tests.records.support import SluggedDocument
from tests.shop.models import CreditNote, Document, Invoice, Order
from tests.support import fresh

pytestmark = pytest.mark.django_db


def bulk_created():
    invoice = Invoice()
    invoice.note = "set before the insert"
    return Invoice.objects.bulk_create([invoice])[0]


def fetched_with_its_peers():
    Invoice.objects.bulk_create([Invoice(), Invoice()])
    first, second = Invoice.objects.fetch_mode(models.FETCH_PEERS).only("number")
    assert (first.note, first.status, first.extra) == ("", "draft", {})
    return second


def refreshed():
    invoice = Invoice.objects.create()
    Invoice.objects.update(note="between")
    invoice.refresh_from_db()
    return invoice


@pytest.mark.parametrize(
    "make",
    [
        Invoice.objects.create,
        CreditNote.objects.create,
        bulk_created,
        refreshed,
        lambda: fresh(CreditNote.objects.create()),
        lambda: copy.deepcopy(fresh(Invoice.objects.create())),
        lambda: pickle.loads(pickle.dumps(fresh(Invoice.objects.create()))),
        pytest.param(fetched_with_its_peers, marks=pytest.mark.skipif(django.VERSION < (6, 1), reason="needs 6.1")),
    ],
)
def test_every_column_that_the_copy_left_alone_keeps_its_stored_value(make):
    held = make()
    Invoice.objects.update(status="sent", note="theirs", extra={"a": 1})
    held.number = "mine"
    held.save()
    for row in (held, fresh(held)):
        assert (row.status, row.note, row.extra, row.number) == ("sent", "theirs", {"a": 1}, "mine")


@pytest.mark.parametrize("load", [lambda row: row, fresh, lambda row: Invoice.objects.only("extra").get()])
@pytest.mark.parametrize("value", [2, True])
def test_an_edit_in_place_is_an_edit(load, value):
    held = load(Invoice.objects.create(extra={"a": [1]}))
    Invoice.objects.update(extra={"theirs": 1})
    held.extra["a"][0] = value
    held.save()
    assert repr(fresh(held).extra) == repr({"a": [value]})


def test_a_value_can_be_set_back_after_a_bulk_update(invoice):
    invoice.note = "bulk"
    Invoice.objects.bulk_update([invoice], ["note"])
    invoice.note = ""
    invoice.save()
    assert fresh(invoice).note == ""


def test_a_copy_that_is_given_another_rows_key_is_written_whole(invoice):
    other = Invoice.objects.create(number="other")
    invoice.pk = other.pk
    invoice.save()
    assert fresh(other).number == "A-1"


def test_the_models_save_derives_from_the_stored_status_and_sees_no_change_in_it():
    held = fresh(SluggedDocument.objects.create(name="plan"))
    Document.objects.update(status="filed", slug="filed-plan")
    held.name = "map"
    held.save()
    assert (fresh(held).status, fresh(held).slug, held.announced) == ("filed", "filed-map", [])


def test_a_write_that_comes_while_the_models_code_runs_is_kept(invoice, connect):
    connect(lambda row: Invoice.objects.update(status="sent"), signal=pre_save)
    invoice.save()
    assert fresh(invoice).status == "sent"


@pytest.mark.django_db(transaction=True)
def test_a_commit_counts_even_if_an_earlier_callback_raises(invoice):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        invoice.status = "issued"
        invoice.save()
    Invoice.objects.update(status="sent")
    invoice.save()
    assert fresh(invoice).status == "sent"


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("how", ["a failed commit", "a closed connection", "a savepoint made by hand"])
def test_an_edit_outlives_any_kind_of_rollback(invoice, how):
    with suppress(IntegrityError), transaction.atomic():
        invoice.number = "kept or not"
        invoice.save()
        savepoint = transaction.savepoint_create() if django.VERSION >= (6, 1) else transaction.savepoint()
        invoice.note = "mine"
        invoice.save()
        if how == "a failed commit":
            Invoice.objects.update(customer_id=10**6)
        elif how == "a closed connection":
            connection.close()
        else:
            transaction.savepoint_rollback(savepoint)
    assert fresh(invoice).note == ""
    invoice.save()
    assert (fresh(invoice).number, fresh(invoice).note) == ("kept or not", "mine")


def test_an_edit_that_a_refresh_passed_over_is_saved(invoice):
    invoice.note, invoice.reference = "mine", "dropped"
    invoice.refresh_from_db(from_queryset=Invoice.objects.defer("note"))
    Invoice.objects.update(reference="theirs")
    invoice.save()
    assert Invoice.objects.values_list("note", "reference").get() == ("mine", "theirs")


def test_a_related_row_that_had_no_key_when_it_was_assigned_is_an_edit(invoice, connect):
    connect(lambda row: None, signal=pre_save)
    invoice.order = mine = Order()
    mine.save()
    Invoice.objects.update(order=Order.objects.create())
    invoice.save()
    assert fresh(invoice).order == mine
