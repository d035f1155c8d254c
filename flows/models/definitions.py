"""Published processes, and what they listen for."""

from __future__ import annotations

from django.db import models
from django.utils.translation import gettext_lazy as _

from flows.db.primary import PrimaryQuerySet
from flows.language.graph import Process
from flows.models import graphs
from flows.models.fields import name_field


class DefinitionQuerySet(PrimaryQuerySet["ProcessDefinition"]):
    def current(self) -> DefinitionQuerySet:
        """The newest version of each process."""
        return self.filter(is_current=True)


class ProcessDefinition(models.Model):
    """One immutable version of a process."""

    name = name_field(verbose_name=_("name"))
    version = models.PositiveIntegerField(_("version"))
    description = models.TextField(_("description"), blank=True, default="")
    source = models.TextField(_("source"))
    digest = models.CharField(max_length=32, editable=False)
    is_current = models.BooleanField(_("current"), default=True)
    enabled = models.BooleanField(_("switched on"), default=True)
    published_at = models.DateTimeField(_("published"))
    published_by = models.TextField(_("published by"), blank=True, default="")

    objects = DefinitionQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("definition")
        verbose_name_plural = _("definitions")
        default_permissions = ("view",)
        permissions = [
            ("publish_processdefinition", "Can publish a definition, and switch a process on or off"),
            ("pause_processdefinition", "Can pause and resume a process, a step or a breaker"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["name", "version"], name="flows_definition_version"),
            models.UniqueConstraint(
                fields=["name"], condition=models.Q(is_current=True), name="flows_definition_current"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} v{self.version}"

    @property
    def graph(self) -> Process:
        return graphs.graph(self.digest, lambda: (self.pk, self.name, self.source))


def graph_of(digest: str) -> Process:
    """Return the compiled process with this digest, from the cache or else from its stored text."""
    return graphs.graph(digest, lambda: _stored(digest))


def _stored(digest: str) -> tuple[int, str, str]:
    texts = ProcessDefinition.objects.values_list("pk", "name", "source")
    # A rename may have changed the stamp since the digest was read.
    return texts.filter(digest=digest).first() or texts.filter(digest__startswith=digest[: graphs.UNSTAMPED])[0]


class Listener(models.Model):
    """Says that a process needs an event on a model, so that a save finds out with one query whether any does."""

    #: For `onMessage`, the message's name.
    model = models.CharField(max_length=200)
    event = models.CharField(max_length=20)
    process = name_field()
    #: The version that the event starts. Null if the event is for running instances.
    starts = models.ForeignKey(ProcessDefinition, models.CASCADE, null=True, related_name="+")
    record_model = models.CharField(max_length=200)
    #: The model's foreign key to the record; blank when the model is the record's own.
    via = models.CharField(max_length=200, blank=True, default="")

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["model"], name="flows_listener_model")]

    def __str__(self) -> str:
        return f"{self.process}: {self.event} {self.model}"


class PublishedFile(models.Model):
    """The digest of a process when it was last published from its file.

    Only a changed file is published again, so an edit made in the admin is not overwritten.
    """

    process = name_field(unique=True)
    digest = models.CharField(max_length=32)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.process
