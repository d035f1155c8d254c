"""Fills in a message's placeholders. A value is written once, as text, and never expanded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db.models import Model
from django.urls import NoReverseMatch, reverse

from flows import conf
from flows.language.graph import FieldValue, Link, Part, SettingValue, Template, VarValue
from flows.models import ProcessInstance
from flows.notify import wording
from flows.records.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Filler:
    rows: Rows
    instance: ProcessInstance
    record: Model | None
    #: The record, or a fan-out's row.
    row: Model | None

    def fill(self, template: Template, escape: Callable[[str], str] = str) -> str:
        return "".join(part if isinstance(part, str) else escape(self._text(part)) for part in template)

    def _text(self, part: Part) -> str:
        return wording.text(self.value(part), part.path[-1] if isinstance(part, FieldValue) else None)

    def value(self, part: Part) -> Any:
        match part:
            case FieldValue():
                return self.rows.read(self.record if part.of_record else self.row, part.path)
            case VarValue():
                return part.read(self.instance.vars)
            case SettingValue():
                return getattr(settings, part.name)
            case Link():
                return conf.setting("APP_URL").rstrip("/") + self._address(part)
        return part

    def _address(self, link: Link) -> str:
        if link is Link.APP:
            return ""
        if link is Link.INBOX:
            return reverse("admin:flows_usertask_changelist")
        assert self.record is not None
        if hasattr(self.record, "get_absolute_url"):
            return str(self.record.get_absolute_url())
        meta = self.record._meta
        try:
            from django.contrib.admin.utils import quote

            return reverse(f"admin:{meta.app_label}_{meta.model_name}_change", args=[quote(self.record.pk)])
        except NoReverseMatch:
            return reverse("admin:flows_processinstance_change", args=[self.instance.pk])
