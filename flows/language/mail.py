"""Compiles a `notify` step: its addresses, templates, attachments and fan-out."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

from django.apps import apps
from django.conf import settings
from django.db.models import Model

from flows import conf
from flows.language import addresses
from flows.language.context import Context
from flows.language.graph import FanOut, FieldValue, Link, Part, SettingValue, Template, VarValue
from flows.language.members import (
    Column,
    Kind,
    find_column,
    find_model,
    find_path,
    kind_of,
    label,
    members,
    name_field,
    points_at,
    writable,
)
from flows.language.problems import Location, listed, needed, shown, tolerant
from flows.language.schema import NotifyKeys
from flows.registry import registry

OUTCOME_LENGTH = 64
LINKS = {link.value: link for link in Link}
TEMPLATE_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|\{|\}|[^{}]+")
PLACEHOLDER_NAME = re.compile(r"[\w.-]+")
FAILURE_PLACEHOLDERS = ("error", "errorCode")


def mail_fields(keys: NotifyKeys, uses: frozenset[str] | None, context: Context, location: Location) -> dict[str, Any]:
    """The fields of a Notify step that describe its message."""
    fan_out = _fan_out(keys.for_each, context, location.at("forEach")) if keys.for_each else None
    mail = _Mail(context, fan_out, uses)
    return {
        "to": tuple(mail.recipient(text.strip(), location.at("to", index)) for index, text in enumerate(keys.to)),
        "subject": mail.template(keys.subject, location.at("subject")),
        "body": mail.template(keys.body, location.at("body")),
        "html": mail.template(keys.html, location.at("html")) if keys.html else None,
        "attach": tuple(mail.attachment(name, location.at("attach")) for name in dict.fromkeys(keys.attach)),
        "for_each": fan_out,
        "outcome": mail.outcome(keys.outcome, location.at("outcome")) if keys.outcome else None,
    }


def _fan_out(name: str, context: Context, location: Location) -> FanOut:
    record = context.need_live_record(location).model
    model = find_model(name, apps.get_models(), location, f"there is no model {shown(name)}.")
    links = [field for field in model._meta.concrete_fields if points_at(field, record)]
    if len(links) != 1:
        has = listed(field.name for field in links) or "none"
        raise location.refuse(
            f"`{model.__name__}` needs exactly one foreign key to `{record.__name__}`, and has {has}."
        )
    return FanOut(model=model, via=links[0])


@dataclass(frozen=True)
class _Mail:
    context: Context
    fan_out: FanOut | None
    uses: frozenset[str] | None

    def _model(self, location: Location) -> type[Model]:
        return self.fan_out.model if self.fan_out else self.context.need_record(location).model

    def _field(self, text: str, location: Location) -> FieldValue:
        model = self._model(location)
        if not text.startswith("record.") or (not self.fan_out and "record" in members(model)):
            return FieldValue(path=find_path(model, text, location))
        text = text.removeprefix("record.")
        if not self.fan_out:
            raise location.refuse(f"`record.` is for a `forEach`, where paths read the row. Write {shown(text)} alone.")
        return FieldValue(path=find_path(self.context.need_record(location).model, text, location), of_record=True)

    @tolerant
    def recipient(self, text: str, location: Location) -> Part:
        if text.startswith("@config:"):
            return _setting(text.removeprefix("@config:").strip(), location)
        if "@" in text:
            return _addresses(text, location)
        if "{" in text or "," in text:
            raise location.refuse(
                f"{shown(text)} is not an address or a path. Write a path with no braces, and several as a list."
            )
        value = self._field(text, location)
        if kind_of(value.path[-1]) is not Kind.TEXT:
            raise location.refuse(f"{label(value.path[-1])} is not text, so it holds no address. Name an email field.")
        return value

    @tolerant
    def template(self, text: str, location: Location) -> Template:
        parts: list[Part | None] = []
        filled: dict[str, Part | None] = {}
        literal: list[str] = []
        for piece in TEMPLATE_PIECE.finditer(text):
            name = (piece[1] or "").strip()
            if PLACEHOLDER_NAME.fullmatch(name):
                if name not in filled:
                    filled[name] = self._placeholder(name, location)
                parts += ["".join(literal), filled[name]]
                literal.clear()
            elif piece[0] == "{" or piece[1] is not None:
                raise location.refuse(
                    f"{shown(text[piece.start() :])} does not start a placeholder. Write `{{{{` for a brace."
                )
            else:
                literal.append(piece[0][0] if piece[0] in ("{{", "}}") else piece[0])
        return tuple(needed(part) for part in (*parts, "".join(literal)) if part != "")

    @tolerant
    def _placeholder(self, name: str, location: Location) -> Part:
        if name in FAILURE_PLACEHOLDERS:
            raise failure_outside_setter(f"{{{name}}}", location)
        if name in LINKS:
            if LINKS[name] is Link.RECORD:
                self.context.need_record(location)
            if not conf.setting("APP_URL"):
                raise location.refuse(f'`{{{name}}}` needs the address of the site. Set FLOWS["APP_URL"].')
            return LINKS[name]
        if name.startswith("vars.") or self._starts_with_var(name):
            return self._var(name.removeprefix("vars."), location)
        value = self._field(name, location)
        if kind_of(value.path[-1]) is Kind.ROW and (title := name_field(value.path[-1])):
            return FieldValue(path=(*value.path, title), of_record=value.of_record)
        return value

    def _starts_with_var(self, name: str) -> bool:
        """Whether a placeholder without `vars.` reads a var. A field of the same name comes first."""
        model = self.fan_out.model if self.fan_out else self.context.record and self.context.record.model
        head = name.partition(".")[0]
        is_field = (model and head in members(model)) or (self.fan_out and head == "record")
        return not is_field and VarValue.among(self.context.vars, name) is not None

    def _var(self, text: str, location: Location) -> VarValue:
        var = VarValue.among(self.context.vars, text) or VarValue(text)
        name = var.name
        self.context.check_var(name, location)
        if self.context.vars.get(name):
            raise location.refuse(
                f"the var {shown(name)} is a secret, which no mail may show. Send it from a delegate."
            )
        if self.uses is not None and name in self.context.vars and name not in self.uses:
            raise location.refuse(f"the var {shown(name)} is not among the step's `uses`. Add it there.")
        return var

    @tolerant
    def attachment(self, name: str, location: Location) -> Literal["print", "recordPrint"]:
        if name not in ("print", "recordPrint"):
            raise location.refuse(f"it takes `print` or `recordPrint`, not {shown(name)}.")
        if name == "recordPrint" and not self.fan_out:
            raise location.refuse("`recordPrint` is for a `forEach`. Write `print` for the record's document.")
        model = self._model(location) if name == "print" else self.context.need_record(location).model
        registration = registry.registration_of(model)
        if not registration or not registration.document:
            raise location.refuse(
                f"`{model.__name__}` has no document. Add `flows.register({model.__name__}, document=...)`."
            )
        return "print" if name == "print" else "recordPrint"

    @tolerant
    def outcome(self, name: str, location: Location) -> Column:
        self.context.need_live_record(location)
        model = self._model(location)
        field = writable(find_column(model, name, location), location)
        registration = registry.registration_of(model)
        if not registration:
            raise location.refuse(f"a flow writes only registered models. Add `flows.register({model.__name__})`.")
        is_free_text = kind_of(field) is Kind.TEXT and not field.choices and field != registration.status
        if not is_free_text or (field.max_length or OUTCOME_LENGTH) < OUTCOME_LENGTH:
            raise location.refuse(
                f"{label(field)} cannot hold a failure's reason. "
                f"Name a free text field of {OUTCOME_LENGTH} characters or more."
            )
        return field


def failure_outside_setter(placeholder: str, location: Location) -> Exception:
    return location.refuse(
        f"`{placeholder}` is filled in only by a setter. Write it to a field first, and read that field."
    )


def _setting(name: str, location: Location) -> SettingValue:
    if name not in conf.setting("CONFIG"):
        raise location.refuse(
            f'a definition reads only the settings listed in FLOWS["CONFIG"]. Add {shown(name)} there.'
        )
    if not hasattr(settings, name):
        raise location.refuse(f"there is no setting {shown(name)}. Add it to the site's settings.")
    return SettingValue(name)


def _addresses(text: str, location: Location) -> str:
    try:
        # In a definition, a list may run over several lines.
        return ", ".join(map(str, addresses.parse(" ".join(text.splitlines()))))
    except ValueError:
        raise location.refuse(f"{shown(text)} is not an email address. Separate several with commas.") from None
