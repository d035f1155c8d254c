"""Fills in a message's placeholders. A value is written once, as text, and never expanded."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db.models import Model
from django.urls import NoReverseMatch, reverse

from flows import conf
from flows.db import clock
from flows.language.graph import FieldValue, Link, Part, SettingValue, Template, VarValue
from flows.models import ProcessInstance
from flows.records.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Filler:
    rows: Rows
    instance: ProcessInstance
    record: Model | None
    #: The record, or a fan-out's row.
    row: Model | None

    def fill(self, template: Template, escape: Callable[[str], str] = str) -> str:
        return "".join(part if isinstance(part, str) else escape(_text(self.value(part))) for part in template)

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


def _text(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{clock.local(value):%Y-%m-%d %H:%M}"
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
