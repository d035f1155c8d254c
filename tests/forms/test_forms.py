"""`FlowFormMixin`, posted as a browser would post it."""

from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import urlencode

import pytest
from django import forms
from django.contrib.auth.models import Group, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import OperationalError, transaction
from django.http import QueryDict
from django.utils import timezone, translation

import flows
from flows.forms import FlowFormMixin
from flows.testing import advance
from tests.forms.browsers import inputs
from tests.shop.models import Customer, Document, Invoice
from tests.support import elsewhere, fresh, postgres_only, publish

pytestmark = pytest.mark.django_db

MOMENT = datetime(2030, 5, 6, 7, 8, 9, 123456, UTC)
#: By field: a first value, another, and what a person types for a third.
VALUES = {
    "number": (" A-1 ", "B-2", "C-3"),
    "note": ("one\ntwo\n", "", "three"),
    "total": (Decimal("1.50"), Decimal("2.00"), "3"),
    "reminders": (0, 1, "2"),
    "extra": ({"b": 1, "a": [True]}, {}, '{"c": 1}'),
    "due_date": (None, date(2030, 1, 2), "2031-01-01"),
    "sent_at": (MOMENT, MOMENT.replace(hour=9), "2031-01-01 10:00"),
}


def form_for(model=Invoice, fields="__all__", editable=(), **options):
    base = type("Base", (FlowFormMixin, forms.ModelForm), {"flow_editable_fields": editable})
    return forms.modelform_factory(model, base, fields, **options)


def submit(form, record, page, files=None, **typed):
    return form(QueryDict(urlencode(inputs(page) | typed, doseq=True)), files, instance=fresh(record))


def stored(*names):
    return Invoice.objects.values(*names).get()


@pytest.mark.parametrize("language", ["en", "de"])
@pytest.mark.parametrize(("shown", "later"), [(0, 0), (0, 1), (1, 0)])
def test_untouched_fields_keep_exactly_what_is_stored(invoice, shown, later, language):
    Invoice.objects.update(**{name: values[shown] for name, values in VALUES.items()}, urgent=shown)
    form = form_for(localized_fields="__all__")
    with translation.override(language), timezone.override("Asia/Tokyo"):
        page = str(form(instance=fresh(invoice)))
        meanwhile = {name: values[later] for name, values in VALUES.items()} | {"urgent": bool(later)}
        meanwhile["customer"] = Customer.objects.create().pk
        Invoice.objects.update(**meanwhile)
        posted = submit(form, invoice, page, reference="mine")
        assert posted.changed_data == ["reference"]
        posted.save()
    assert stored(*meanwhile, "reference") == meanwhile | {"reference": "mine"}


@pytest.mark.parametrize("name", VALUES)
def test_a_field_that_both_changed_is_a_conflict_until_it_is_saved_again(invoice, name):
    first, theirs, mine = VALUES[name]
    Invoice.objects.update(**{name: first})
    form = form_for()
    page = str(form(instance=fresh(invoice)))
    Invoice.objects.update(**{name: theirs}, reference="theirs")
    refused = submit(form, invoice, page, **{name: mine})
    assert list(refused.errors) == [name] and refused.has_error(name, "conflict")
    assert inputs(refused)["reference"] == ["theirs"]
    submit(form, invoice, refused).save()
    assert stored(name, "reference") == {name: form.base_fields[name].clean(mine), "reference": "theirs"}


def test_the_same_change_on_both_sides_is_no_conflict(invoice):
    form = form_for()
    page = str(form(instance=invoice))
    Invoice.objects.update(total=7)
    assert submit(form, invoice, page, total="7.0").is_valid()


def test_a_conflict_shows_the_other_value_as_text_unless_the_form_hides_it(invoice):
    form = form_for(editable=["status"], widgets={"number": forms.PasswordInput})
    page = str(form(instance=invoice))
    Invoice.objects.update(status="sent", note="<b>100%</b>", number="secret")
    html = str(submit(form, invoice, page, status="void", note="mine", number="mine"))
    assert "“Sent to customer”" in html and "“&lt;b&gt;100%&lt;/b&gt;”" in html
    assert "secret" not in html and "replace that change with yours" in html and "A-1" not in page


def test_what_flows_write_is_disabled(invoice):
    publish("stamp: set: {reference: done, status: sent}")
    form = form_for()
    page = str(form(instance=invoice))
    flows.start("Flow", invoice)
    advance()
    assert not inputs(page).keys() & {"status", "reference", "delivery"}
    submit(form, invoice, page, status="draft", reference="x", note="mine").save()
    assert stored("status", "reference", "note") == {"status": "sent", "reference": "done", "note": "mine"}
    added = form({"total": 1, "reminders": 0, "extra": '{"a": 1}', "status": "paid", "reference": "x"}).save()
    assert (added.status, added.reference) == ("draft", "x")


def test_a_required_field_is_still_required_unless_someone_has_filled_it_in(invoice):
    form = form_for(fields=["note", "number"])
    form.base_fields["note"].required = True
    page = str(form(instance=invoice))
    assert submit(form, invoice, page).has_error("note", "required")
    Invoice.objects.update(note="theirs")
    assert submit(form, invoice, page).save().note == "theirs"


def test_a_suggested_value_that_is_accepted_is_saved(invoice):
    form = form_for(fields=["note"])
    submit(form, invoice, form(instance=invoice, initial={"note": "suggested"})).save()
    assert fresh(invoice).note == "suggested"


def test_a_template_that_renders_some_fields_by_name_merges_too(invoice):
    form = form_for(fields=["number", "note", "reference"])
    shown = form(instance=invoice)
    page = f"{shown['reference']}{shown['note']}"
    Invoice.objects.update(note="theirs")
    assert page.count("flows_seen") == 1
    assert submit(form, invoice, page, number="B-2").save().note == "theirs"


@pytest.mark.parametrize("seen", [{}, {"flows_seen": "\0&=&%zz"}])
def test_a_post_without_usable_fingerprints_is_an_ordinary_one(invoice, seen):
    assert form_for(fields=["note"])({"note": "mine", **seen}, instance=invoice).save().note == "mine"


def test_many_to_many_fields():
    user, (one, two) = User.objects.create(), (Group.objects.create(name=name) for name in ("one", "two"))
    form = form_for(User, ["first_name", "groups"])
    page = str(form(instance=user))
    user.groups.add(one)
    submit(form, user, page, first_name="Ann").save()
    assert list(user.groups.all()) == [one]
    assert "“one”" in submit(form, user, page, groups=two.pk).errors["groups"][0]


def test_files(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    document = Document.objects.create()
    form = form_for(Document, ["name", "file"], editable=["file"])
    page = str(form(instance=document))
    document.file.save("a.txt", SimpleUploadedFile("a.txt", b"theirs"))
    assert submit(form, document, page, name="x").save().file.read() == b"theirs"
    refused = submit(form, document, page, {"file": SimpleUploadedFile("a.txt", b"mine")}, name="x")
    assert refused.has_error("file", "conflict")
    again = submit(form, document, refused, {"file": SimpleUploadedFile("a.txt", b"mine")})
    assert again.save().file.read() == b"mine"


def test_a_write_just_after_the_view_loaded_the_record_is_a_conflict_too(invoice):
    form = form_for()
    posted = submit(form, invoice, form(instance=invoice), note="mine")
    Invoice.objects.update(note="theirs")
    assert "“theirs”" in posted.errors["note"][0]


@postgres_only
@pytest.mark.django_db(transaction=True)
def test_in_a_transaction_the_record_is_held_from_the_check_to_the_save(invoice):
    def take():
        with transaction.atomic():
            Invoice.objects.select_for_update(nowait=True).get()

    form = form_for()
    with transaction.atomic():
        assert submit(form, invoice, form(instance=invoice), note="mine").is_valid()
        with pytest.raises(OperationalError):
            elsewhere(take)


@pytest.mark.parametrize("typed", ["first", "third"])
def test_a_form_that_is_shown_again_after_its_save_takes_the_next_edit(invoice, typed):
    Invoice.objects.update(note="first")
    form = form_for(fields=["note"])
    saved = submit(form, invoice, form(instance=fresh(invoice)), note="second")
    saved.save()
    submit(form, invoice, saved, note=typed).save()
    assert fresh(invoice).note == typed


def test_a_valid_form_that_is_shown_again_unsaved_keeps_its_edit(invoice):
    form = form_for(fields=["note"])
    preview = submit(form, invoice, form(instance=fresh(invoice)), note="mine")
    assert preview.is_valid()
    submit(form, invoice, preview).save()
    assert fresh(invoice).note == "mine"
