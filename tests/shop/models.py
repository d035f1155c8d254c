"""The business that the tests' processes run over."""

import uuid
from datetime import timedelta

from django.conf import settings
from django.db import models


class Named(models.Model):
    name = models.CharField(max_length=100, default="")

    class Meta:
        abstract = True

    def __str__(self):
        return self.name


class Customer(Named):
    """Not registered: flows may read it, and never write it."""

    email = models.CharField(max_length=200, blank=True, default="")
    credit_limit = models.DecimalField(max_digits=10, decimal_places=2, null=True, blank=True)
    manager = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True)


class Stage(Named):
    """A status that is a row."""


class Order(Named):
    stage = models.ForeignKey(Stage, models.PROTECT, null=True, blank=True)
    note = models.CharField(max_length=100, blank=True, default="")


class Invoice(models.Model):
    class Status(models.TextChoices):
        DRAFT = "draft"
        ISSUED = "issued"
        APPROVED = "approved"
        REJECTED = "rejected"
        SENT = "sent", "Sent to customer"
        PAID = "paid"
        FAILED = "failed"
        VOID = "void"

    number = models.CharField(max_length=20, blank=True, default="")
    status = models.CharField(max_length=16, choices=Status, default=Status.DRAFT)
    customer = models.ForeignKey(Customer, models.CASCADE, null=True, blank=True)
    order = models.ForeignKey(Order, models.SET_NULL, null=True, blank=True)
    total = models.DecimalField(max_digits=10, decimal_places=2, default=0)
    urgent = models.BooleanField(default=False)
    reminders = models.IntegerField(default=0)
    reference = models.CharField(max_length=32, blank=True, default="")
    note = models.TextField(blank=True, default="")
    extra = models.JSONField(default=dict, blank=True)
    failure_message = models.CharField(max_length=200, blank=True, default="")
    failure_code = models.IntegerField(null=True, blank=True)
    delivery = models.CharField(max_length=100, blank=True, default="")
    due_date = models.DateField(null=True, blank=True)
    sent_at = models.DateTimeField(null=True, blank=True)
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self):
        return f"Invoice {self.number}"


class InvoiceProxy(Invoice):
    class Meta:
        proxy = True


class CreditNote(Invoice):
    reason = models.CharField(max_length=100, default="")


class Payment(Named):
    invoice = models.ForeignKey(Invoice, models.CASCADE)
    status = models.CharField(max_length=16, default="pending")
    amount = models.DecimalField(max_digits=10, decimal_places=2, default=0)


class Recipient(Named):
    invoice = models.ForeignKey(Invoice, models.CASCADE)
    email = models.CharField(max_length=200, blank=True, default="")
    delivery = models.CharField(max_length=100, blank=True, default="")


class Tenant(Named):
    """A UUID key, and a lifecycle."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    status = models.CharField(max_length=16, default="requested")
    failure_message = models.TextField(blank=True, default="")


class VisibleAccounts(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(hidden=False)


class Account(Named):
    """A text key, and a default manager that hides rows."""

    code = models.CharField(primary_key=True, max_length=300)
    status = models.CharField(max_length=16, default="new")
    hidden = models.BooleanField(default=False)

    objects = VisibleAccounts()


class LedgerEntry(Named):
    """What delegates write, so that tests can count their committed writes."""

    key = models.CharField(max_length=100, default="")
    customer = models.ForeignKey(Customer, models.DO_NOTHING, null=True, blank=True)


class Document(Named):
    """Fields that are awkward to remember, write or keep."""

    status = models.CharField(max_length=16, default="new")
    file = models.FileField(blank=True)
    slug = models.CharField(max_length=100, default="")
    serial = models.CharField(max_length=20, null=True, blank=True, unique=True)
    net = models.IntegerField(default=0)
    gross = models.GeneratedField(expression=models.F("net") * 2, output_field=models.IntegerField(), db_persist=True)
    blob = models.BinaryField(default=b"")
    span = models.DurationField(default=timedelta(0))


class Archivable(models.Model):
    class Meta:
        abstract = True

    def delete(self, *args, **kwargs):
        self.status = "archived"
        self.save()


class ArchivedDocument(Document, Archivable):
    class Meta:
        proxy = True


class Label(Named):
    """No status and no owned field, and an override that takes only keywords."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)

    def refresh_from_db(self, **kwargs):
        super().refresh_from_db(**kwargs)
