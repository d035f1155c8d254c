"""Binds the words of a condition to fields, vars and values, and checks their types."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any

from django.db.models import Model
from lark import Token

from flows.language import values
from flows.language.comparing import ORDERINGS, compare, iso_moment
from flows.language.graph import Path, Scope, VarValue
from flows.language.members import Kind, find_path, kind_of, label, members, name_field, related
from flows.language.problems import Location, Refused, shown
from flows.registry import registry

CONSTANTS = {"true": True, "false": False, "null": None}


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The fields, vars and actions that a condition may name."""

    model: type[Model] | None
    #: The declared vars; None where a condition sees fields only.
    vars: Collection[str] | None = None
    #: The actions that the user tasks offer; None if there is no task.
    actions: Collection[str] | None = None
    #: Whether the model or the vars were refused. If so, an unknown word is not reported as a further problem.
    incomplete: bool = False


@dataclass(frozen=True)
class Operand:
    word: str
    #: Its type. None for `null` and for a var, which may be compared with anything.
    kind: Kind | None
    read: Callable[[Scope], Any]
    path: Path = ()
    is_action: bool = False


@dataclass(frozen=True)
class Binder:
    vocabulary: Vocabulary
    location: Location
    #: The paths that have been bound so far.
    paths: list[Path]

    def flag(self, token: Token) -> Callable[[Scope], bool]:
        operand = self._operand(token)
        if operand.kind not in (Kind.FLAG, Kind.JSON, None) or token == "null":
            raise self.location.refuse(f"{shown(token)} is not true or false. Compare it with something.")
        return lambda scope: operand.read(scope) is True

    def comparison(self, first: Token, sign: Token, second: Token) -> Callable[[Scope], bool]:
        # Resolve first the side that names a field or var, because its type decides how the other is read.
        flipped = not self._is_name(first) and self._is_name(second)
        subject = self._operand(second if flipped else first)
        subject, other = self._opposite(subject, first if flipped else second, ordering=sign in ORDERINGS)
        self._check_types(subject, str(sign), other)
        left, right = (other.read, subject.read) if flipped else (subject.read, other.read)
        operator = str(sign)
        return lambda scope: compare(operator, left(scope), right(scope))

    def _is_name(self, token: Token) -> bool:
        if token.type != "WORD" or token in CONSTANTS:
            return False
        head, model = token.partition(".")[0], self.vocabulary.model
        is_field = model is not None and head in members(model)
        return is_field or head in ("action", "vars") or head in (self.vocabulary.vars or ())

    def _operand(self, token: Token) -> Operand:
        if token.type == "WORD" and token not in CONSTANTS:
            return self._named(str(token))
        value = _literal(token)
        kinds = {str: Kind.TEXT, Decimal: Kind.NUMBER, bool: Kind.FLAG}
        return Operand(token, kinds.get(type(value)), lambda scope: value)

    def _named(self, word: str) -> Operand:
        model, declared = self.vocabulary.model, self.vocabulary.vars
        is_field = model is not None and word.partition(".")[0] in members(model)
        if declared is None and not is_field and (word == "action" or word.startswith("vars.")):
            raise self.location.refuse(f"a `when` sees only fields, not {shown(word)}. Test it in a decision.")
        if word == "action" and self.vocabulary.actions is not None:
            return Operand(word, Kind.TEXT, lambda scope: scope.action, is_action=True)
        var = VarValue.among(declared or (), word.removeprefix("vars."))
        if var and not (is_field and var.members):
            if is_field and word == var.name:
                self.location.refuse_new(f"{shown(word)} is both a field and a var. Rename the var.")
            return Operand(word, None, lambda scope: var.read(scope.vars))
        if model and is_field:
            path = find_path(model, word, self.location)
            self.paths.append(path)
            return Operand(word, kind_of(path[-1]), lambda scope: scope.read(path), path)
        raise self._unknown(word)

    def _unknown(self, word: str) -> Refused:
        model, declared = self.vocabulary.model, self.vocabulary.vars or ()
        if self.vocabulary.incomplete:
            return Refused()
        if word == "action":
            return self.location.refuse("`action` is what a person chose, and this process has no `userTask`. Add one.")
        if word.lower() in CONSTANTS or word == "None":
            return self.location.refuse(f"{shown(word)} is not a value. Write `true`, `false` or `null`.")
        fields = [field.name for field in model._meta.concrete_fields] if model else []
        what = f"a field of `{model.__name__}`" if model else "a field (the process has no record)"
        what += "" if self.vocabulary.vars is None else " or a declared var"
        offer = self.location.suggest(word, chain(fields, declared))
        return self.location.refuse(f"{shown(word)} is not {what}.{offer} Text goes in quotes.")

    def _opposite(self, subject: Operand, token: Token, *, ordering: bool) -> tuple[Operand, Operand]:
        """Resolve `token`, the other side of a comparison, as a value of `subject` if it can be. Return both sides."""
        is_word = token.type == "WORD" and token not in CONSTANTS
        if token == "null" or not (subject.path or subject.is_action) or (is_word and self._is_other(subject, token)):
            return subject, self._operand(token)
        literal = str(token) if is_word else _literal(token)
        if subject.is_action:
            offered = self.vocabulary.actions
            if offered and literal not in offered:
                offer = self.location.suggest(str(literal), offered)
                raise self.location.refuse(f"no form of this process offers the action {shown(literal)}.{offer}")
            return subject, Operand(token, Kind.TEXT, lambda scope: literal)
        field = subject.path[-1]
        if subject.kind is Kind.ROW:
            return self._row(subject, token, literal)
        if field.choices and literal != "" and not (ordering and token.type == "NUMBER"):
            value = values.choice(field, literal, self.location)
        elif is_word:
            value = self._status(subject, literal)
        elif subject.kind is Kind.DATE and isinstance(literal, str):
            value = self._date(literal)
        elif subject.kind is Kind.OTHER:
            value = values.comparable(field, literal, self.location)
        else:
            return subject, self._operand(token)
        return subject, Operand(token, subject.kind, lambda scope: value)

    def _is_other(self, subject: Operand, word: Token) -> bool:
        """Whether a bare word names a field or var, rather than one of the subject's values."""
        if subject.is_action:
            return self._is_name(word) and word not in (self.vocabulary.actions or ())
        if subject.path[-1].choices and values.match_choice(subject.path[-1], str(word)) is not values.NO_CHOICE:
            return False
        return self._is_name(word) or "." in word

    def _status(self, subject: Operand, word: str) -> Any:
        """Look a word up among the statuses of the lifecycle, for a status field that has no choices."""
        registration = registry.registration_of(subject.path[-1].model)
        if registration and registration.lifecycle and registration.status == subject.path[-1]:
            for old, new in registration.lifecycle.items():
                for status in (old, *new):
                    if str(status).casefold() == word.casefold():
                        return status
        raise self._unknown(word)

    def _date(self, text: str) -> Any:
        try:
            return iso_moment(text)
        except ValueError:
            raise self.location.refuse(f"{shown(text)} is not an ISO date. Write it like '2030-01-31'.") from None

    def _row(self, subject: Operand, token: Token, literal: Any) -> tuple[Operand, Operand]:
        relation = subject.path[-1]
        name, key_field = name_field(relation), related(relation)._meta.pk
        if not isinstance(literal, str) or not name:
            key = values.comparable(key_field, literal, self.location)
            return subject, Operand(token, Kind.ROW, lambda scope: key)
        by_name, folded = (*subject.path, name), literal.casefold()
        has_text_key = kind_of(key_field) in (Kind.TEXT, Kind.OTHER)

        def matches(scope: Scope) -> bool:
            if has_text_key and compare("==", scope.read(subject.path), literal):
                return True
            found = scope.read(by_name)
            return isinstance(found, str) and found.casefold() == folded

        return Operand(subject.word, Kind.ROW, matches), Operand(token, Kind.ROW, lambda scope: True)

    def _check_types(self, left: Operand, sign: str, right: Operand) -> None:
        kinds = {left.kind, right.kind} - {None, Kind.JSON}
        if len(kinds) > 1:
            raise self.location.refuse(
                f"{shown(left.word)} is {left.kind} and {shown(right.word)} is {right.kind}, so they never match. "
                "Compare like with like: text and dates in quotes, numbers without."
            )
        if sign in ORDERINGS and kinds & {Kind.FLAG, Kind.ROW}:
            raise self.location.refuse(f"{shown(left.word)} is {kinds.pop()}, which has no order. Use == or !=.")
        both_rows = left.path and right.path and left.kind is right.kind is Kind.ROW
        if both_rows and not issubclass(related(left.path[-1]), related(right.path[-1])._meta.concrete_model or Model):
            raise self.location.refuse(f"{label(left.path[-1])} and {label(right.path[-1])} point at different models.")


def _literal(token: Token) -> Any:
    if token.type == "NUMBER":
        return Decimal(token)
    return re.sub(r"""\\(['"\\])""", r"\1", token[1:-1]) if token.type == "QUOTED" else CONSTANTS[token]
