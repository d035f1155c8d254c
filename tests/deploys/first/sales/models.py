# ruff: noqa: DJ008
from django.db import models


class Order(models.Model):
    total = models.IntegerField(default=10)


class Payment(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)


class Ticket(models.Model):
    pass


class Parcel(models.Model):
    label = models.TextField(default="")


class Entry(models.Model):
    """One for each call that has committed."""

    step = models.TextField()
    key = models.BigIntegerField()
    memo = models.TextField(default="")
