"""Work for people."""

from __future__ import annotations

from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db import models
from django.utils.translation import gettext_lazy as _

from flows.db.primary import PrimaryQuerySet, rows_of
from flows.language.graph import Form, HumanTask
from flows.models.fields import name_field
from flows.models.instances import ProcessInstance


class TaskState(models.TextChoices):
    OPEN = "open", _("open")
    COMPLETED = "completed", _("completed")
    WITHDRAWN = "withdrawn", _("withdrawn")


class TaskQuerySet(PrimaryQuerySet["UserTask"]):
    def open(self) -> TaskQuerySet:
        return self.filter(state=TaskState.OPEN)

    def assigned_to(self, user: Any) -> TaskQuerySet:
        """The tasks of this user and of their groups. A superuser may stand in for anyone."""
        if not user.is_active:
            return self.none()
        if getattr(user, "is_superuser", False):
            return self.all()
        theirs = models.Q(assignee=user)
        return self.filter(theirs | models.Q(group__in=user.groups.all()) if hasattr(user, "groups") else theirs)

    def abandoned(self) -> TaskQuerySet:
        """Open tasks whose assignee or claimant is deleted or inactive, or whose claimant has left the group."""
        users = rows_of(get_user_model())
        fields = {field.name for field in users.model._meta.get_fields()}
        gone = models.Q(assignee=None, group=None)
        if "is_active" in fields:
            gone |= models.Q(assignee__is_active=False) | models.Q(claimed_by__is_active=False)
        if {"groups", "is_superuser"} <= fields:
            entitled = models.Q(groups=models.OuterRef("group")) | models.Q(is_superuser=True)
            stays = models.Exists(users.filter(entitled, pk=models.OuterRef("claimed_by")))
            gone |= models.Q(~stays, group__isnull=False, claimed_by__isnull=False)
        return self.open().filter(gone)

    def inbox(self, user: Any) -> TaskQuerySet:
        """The user's open tasks, except those that someone else has claimed."""
        return self.open().assigned_to(user).filter(models.Q(claimed_by=None) | models.Q(claimed_by=user.pk))


def _user(verbose_name: Any) -> Any:
    return models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+", verbose_name=verbose_name
    )


class UserTask(models.Model):
    State = TaskState

    instance = models.ForeignKey(
        ProcessInstance, models.CASCADE, db_constraint=False, related_name="tasks", verbose_name=_("instance")
    )
    process = name_field(verbose_name=_("process"))
    step = name_field(verbose_name=_("step"))
    visit = models.CharField(max_length=32, unique=True, editable=False)
    state = models.CharField(_("state"), max_length=10, choices=TaskState, default=TaskState.OPEN.value)
    assignee = _user(_("assignee"))
    group = models.ForeignKey(
        "auth.Group", models.SET_NULL, null=True, blank=True, related_name="+", verbose_name=_("group")
    )
    claimed_by = _user(_("claimed by"))
    completed_by = _user(_("completed by"))
    action = name_field(verbose_name=_("action"), blank=True, default="")
    created_at = models.DateTimeField(_("created"))
    closed_at = models.DateTimeField(_("closed"), null=True, blank=True)

    objects = TaskQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("task")
        verbose_name_plural = _("tasks")
        default_permissions = ("view",)
        indexes = [models.Index(fields=["id"], condition=models.Q(state="open"), name="flows_task_open")]

    def __str__(self) -> str:
        return f"{self.step} of {self.process} #{self.instance_id}"

    @property
    def form(self) -> Form | None:
        step = self.instance.graph.steps_of(HumanTask).get(self.step)
        return step.form if step else None
