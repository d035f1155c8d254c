"""The renames of users' models and fields. Stored definitions keep the old names, and so does code that is behind."""

from __future__ import annotations

from collections import defaultdict

from django.db import models

from flows.db.primary import PrimaryQuerySet
from flows.language.former import FormerNames


class RenameQuerySet(PrimaryQuerySet["Rename"]):
    def of_models(self) -> RenameQuerySet:
        return self.filter(model="")

    def label_today(self, label: str) -> str:
        return self.of_models().filter(old=label).values_list("new", flat=True).last() or label

    def former_names(self, definition_id: int) -> FormerNames:
        renames = list(self.order_by("-pk"))
        # Of two renames from one name, the earlier is the one that the definition means.
        since: dict[str, dict[str, str]] = defaultdict(dict)
        for rename in renames:
            if definition_id <= rename.last_definition:
                since[rename.model][rename.old] = rename.new
        outdated = {rename.old: rename.new for rename in renames if not rename.model}
        return FormerNames(models=since.pop("", {}), fields=dict(since), outdated=outdated)


class Rename(models.Model):
    """Models go by their lower-case labels. A later rename updates `model` and `new`, so no chain is ever followed."""

    #: The model whose field was renamed; blank if a model was.
    model = models.CharField(max_length=200, blank=True, default="")
    old = models.CharField(max_length=200)
    new = models.CharField(max_length=200)
    #: The id of the newest definition at the time. Later ones were written with the new name.
    last_definition = models.BigIntegerField()

    objects = RenameQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        prefix = f"{self.model}." if self.model else ""
        return f"{prefix}{self.old} to {prefix}{self.new}"
