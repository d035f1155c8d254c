import uuid

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models


class Employee(AbstractBaseUser):
    """A UUID key, and no username, groups or permissions."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)

    objects = BaseUserManager()

    USERNAME_FIELD = "email"


class Request(models.Model):
    status = models.CharField(max_length=16, default="new")
    approver = models.ForeignKey(Employee, models.SET_NULL, null=True, blank=True)

    def __str__(self):
        return f"Request {self.pk}"


class Trip(Request):
    booking = models.CharField(max_length=16, default="open")
