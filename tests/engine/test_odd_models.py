"""Models and receivers as real projects have them."""

import asyncio
import os
import uuid
from contextlib import suppress
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.files.base import ContentFile
from django.db import transaction
from django.db.models.signals import post_save, pre_save

import flows
from flows.models import ProcessInstance
from flows.testing import advance, assert_path
from tests.shop.models import ArchivedDocument, Document, Invoice, Label, Payment
from tests.support import fresh, publish, receiving

pytestmark = pytest.mark.django_db


def test_a_very_large_value_is_read_only_by_whoever_needs_it(delegate):
    seen = {}

    def look(step):
        seen[step.record.number] = "note" in step.record.get_deferred_fields(), len(step.record.note)

    delegate("look", look)
    publish("issue: setField: status, value: issued", "look:")
    for number, size in (("small", 1000), ("large", 1_000_000)):
        flows.start("Flow", Invoice.objects.create(number=number, note="x" * size))
    advance()
    assert seen == {"small": (False, 1000), "large": (True, 1_000_000)}


def test_a_receiver_may_change_a_very_large_value():
    def shorten(instance, **kwargs):
        instance.note = instance.note[:5]

    publish("issue: setField: status, value: issued")
    flows.start("Flow", Invoice.objects.create(note="x" * 1_000_000))
    pre_save.connect(shorten, sender=Invoice)
    try:
        advance()
    finally:
        pre_save.disconnect(shorten, sender=Invoice)
    assert Invoice.objects.values_list("status", "note").get() == ("issued", "xxxxx")


def test_a_soft_delete_in_a_mixin_stays_soft():
    ArchivedDocument.objects.create().delete()
    assert Document.objects.get().status == "archived"


def test_an_override_is_called_as_its_caller_called_it():
    label = Label.objects.create()
    Label.objects.update(name="new")
    label.refresh_from_db()
    assert label.name == "new"


def test_an_upload_to_an_owned_field_is_stored_and_a_stale_copy_keeps_it(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    document = Document.objects.create()
    document.refresh_from_db()
    stale = fresh(document)
    for name in ("one.pdf", "two.pdf"):
        document.file.save(name, ContentFile(b"%PDF"))
    stale.save()
    assert fresh(document).file.name == "two.pdf"


def test_a_generated_field_is_read_as_stored(delegate):
    seen = delegate("work")
    decide = 'check decision: if: "gross > 5", then: work, else: end'
    publish("a: setField: net, value: 10", decide, "work:", head="record: Document")
    instance = flows.start("Flow", Document.objects.create())
    advance()
    assert_path(instance, "a", "check", "work")
    assert seen[0].record.gross == 20


def test_a_deleted_records_values_keep_their_types(delegate):
    seen = delegate("work")
    publish("work:", head="trigger: {onDelete: Document}")
    Document.objects.create(net=3, blob=b"\0\1", span=timedelta(days=1)).delete()
    advance()
    record = seen[0].record
    assert (record.gross, bytes(record.blob), record.span) == (6, b"\0\1", timedelta(days=1))


def test_a_model_with_nothing_protected_still_knows_a_create():
    publish("noop:", head="trigger: {onCreate: Label}")
    label = Label()
    with suppress(OSError), transaction.atomic():
        label.save()
        raise OSError
    label.save()
    label.pk = uuid.uuid4()
    label.save()
    assert (Label.objects.count(), ProcessInstance.objects.count()) == (2, 2)


def test_a_timestamp_that_could_break_a_save_is_refused():
    with pytest.raises(flows.DefinitionError, match="is unique"):
        publish("noop:", head="trigger: {onCreate: Document, businessKey: serial, businessKeyStrategy: timestamp}")


def test_a_long_business_key_breaks_no_save():
    publish("noop:", head="trigger: {onCreate: Invoice, businessKey: note}")
    invoice = Invoice.objects.create(note=os.urandom(3000).hex())
    assert ProcessInstance.objects.get().business_key == invoice.note[:255]


def test_a_delegates_save_keeps_what_a_receiver_sets(delegate):
    def rename(step):
        step.record.name = "Hello"
        step.record.save()

    def slugify(instance, **kwargs):
        instance.slug = instance.name.lower()

    delegate("work", rename)
    publish("work:", head="record: Document")
    flows.start("Flow", Document.objects.create())
    with receiving(pre_save, Document, slugify):
        advance()
    assert Document.objects.get().slug == "hello"


def test_what_a_receiver_does_comes_after_the_save_and_what_it_fills_in_is_seen():
    def finish(instance, created, **kwargs):
        if created:
            instance.number = "N1"
            instance.save()
            Payment.objects.create(invoice=instance)

    publish("paid wait: onCreate: Payment, via: invoice", head="trigger: {onCreate: Invoice, businessKey: number}")
    with receiving(post_save, Invoice, finish):
        Invoice.objects.create()
    advance()
    assert ProcessInstance.objects.values_list("state", "business_key").get() == ("completed", "N1")


def test_a_status_that_a_receiver_moves_on_from_is_still_heard(invoice):
    def move_on(instance, **kwargs):
        if instance.status == "paid":
            instance.status = "sent"
            instance.save()

    for status in ("paid", "sent", "void"):
        publish("noop:", name=status, head=f'trigger: {{onTransition: Invoice, when: "status == {status}"}}')
    invoice.status = "paid"
    with receiving(post_save, Invoice, move_on):
        invoice.save()
    assert list(ProcessInstance.objects.order_by("pk").values_list("process", flat=True)) == ["paid", "sent"]


def test_a_receiver_may_delete_the_row():
    publish("noop:", head='trigger: {onCreate: Invoice, when: "total >= 0"}')

    def drop(instance, **kwargs):
        instance.delete()

    with receiving(post_save, Invoice, drop):
        Invoice.objects.create()
    assert (Invoice.objects.count(), ProcessInstance.objects.live().count()) == (0, 0)


def test_a_receiver_that_takes_a_status_back_is_obeyed(invoice):
    def take_back(instance, **kwargs):
        if instance.status == "issued":
            instance.status = "draft"
            instance.save()

    invoice.status = "issued"
    with receiving(post_save, Invoice, take_back):
        invoice.save()
    assert fresh(invoice).status == "draft"


def test_a_receivers_writes_are_heard_in_their_order():
    def issue_and_pay(instance, created, **kwargs):
        if created:
            instance.status = "issued"
            instance.save()
            Payment.objects.create(invoice=instance)

    publish("paid wait: onCreate: Payment, via: invoice", head="trigger: {onTransition: Invoice}")
    with receiving(post_save, Invoice, issue_and_pay):
        Invoice.objects.create()
    advance()
    assert ProcessInstance.objects.get().state == "completed"


def test_a_task_that_outlives_its_receiver_still_raises_events():
    publish("noop:", head="trigger: {onCreate: Payment}")
    saved, tasks = asyncio.Event(), []

    async def pay_later(invoice):
        await saved.wait()
        await Payment.objects.acreate(invoice=invoice)

    async def receiver(instance, **kwargs):
        tasks.append(asyncio.create_task(pay_later(instance)))

    async def view():
        await Invoice.objects.acreate()
        saved.set()
        await asyncio.gather(*tasks)

    with receiving(post_save, Invoice, receiver):
        async_to_sync(view)()
    assert ProcessInstance.objects.count() == 1
