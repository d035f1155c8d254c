"""Reading external tasks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.db.models import Case, F, FloatField, Q, QuerySet, When
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from errorcodes import assign_codes
from flows.db import clock
from flows.exceptions import NotFound
from flows.models import Token
from flows.models.definitions import graph_of
from flows.operations.external.tasks import LOCKED, SUSPENDED, Task, TaskId, missing
from flows.state import TokenState

_ORDERS: dict[str, F | Case] = {
    "id": F("instance_id"),
    "instance": F("instance_id"),
    "definition": F("instance__definition_id"),
    "process": F("instance__process"),
    "priority": F("priority"),
    "locked_until": Case(When(state__in=LOCKED, then="due")),
    "offered_at": Case(
        When(state=TokenState.RUNNING, then=Cast(KT("data__external__offered"), FloatField())), default="since"
    ),
}
_COLUMNS = {
    "topic": "topic",
    "step": "step",
    "instance": "instance_id",
    "definition": "instance__definition_id",
    "process": "instance__process",
    "business_key": "instance__business_key",
}


@dataclass(frozen=True)
class Filter:
    """A condition on external tasks. Filters combine with `&`, and an empty one matches every task."""

    condition: Q

    @classmethod
    def all(cls) -> Filter:
        return cls(Q())

    @classmethod
    def among(cls, what: str, values: Sequence[str]) -> Filter:
        column = _COLUMNS[what]
        fitting = list(_numbers(values) if column.endswith("_id") else values)
        return cls(Q((f"{column}__in", fitting)) if values else Q())

    @classmethod
    def worker(cls, worker: str) -> Filter:
        # As a JSON value, since SQLite would compare the text "7" as a number.
        return cls(Q(state__in=LOCKED, data__external__worker=worker))

    @classmethod
    def lock_ends(cls, *, before: float | None = None, after: float | None = None) -> Filter:
        bounds = {"due__lt": before, "due__gt": after}
        return cls(Q(*[bound for bound in bounds.items() if bound[1] is not None], state__in=LOCKED))

    @classmethod
    def priority(cls, *, least: int | None, most: int | None) -> Filter:
        bounds = {"priority__gte": least, "priority__lte": most}
        return cls(Q(*[bound for bound in bounds.items() if bound[1] is not None]))

    @classmethod
    def locked(cls) -> Filter:
        return cls.lock_ends(after=clock.now())

    @classmethod
    def stalled(cls) -> Filter:
        return cls(Q(state=TokenState.STALLED))

    @classmethod
    def suspended(cls) -> Filter:
        return cls(Q(state__in=SUSPENDED))

    def __and__(self, other: Filter) -> Filter:
        return Filter(self.condition & other.condition)

    def __invert__(self) -> Filter:
        return Filter(~self.condition)


def external_tokens() -> QuerySet[Token]:
    return Token.objects.exclude(topic="")


@assign_codes()
def get(task_id: str) -> Task:
    """The task as it is now. The id of an earlier claim on the same visit still finds it."""
    wanted = TaskId.parse(task_id)
    if found := _tasks(external_tokens().filter(instance_id=wanted.instance, visit=wanted.visit), 0, 1):
        return found[0]
    raise NotFound(missing(task_id))


@assign_codes()
def find(
    wanted: Filter, *, order: str = "id", descending: bool = False, first: int = 0, most: int | None = None
) -> list[Task]:
    key = _ORDERS[order].desc(nulls_first=True) if descending else _ORDERS[order].asc(nulls_last=True)
    return _tasks(external_tokens().filter(wanted.condition).order_by(key, "pk"), first, most)


@assign_codes()
def count(wanted: Filter) -> int:
    return external_tokens().filter(wanted.condition).count()


def _tasks(tokens: QuerySet[Token], first: int, most: int | None) -> list[Task]:
    rows = tokens.select_related("instance").defer("instance__vars", "instance__memory")
    page = rows.annotate(digest=F("instance__definition__digest"))[first : None if most is None else first + most]
    return [Task(token.instance, graph_of(token.digest), token) for token in page]


def _numbers(ids: Iterable[str]) -> Iterable[int]:
    """Yield the ids that are numbers. To a client ids are text, so any other simply matches nothing."""
    return (int(text) for text in ids if text.isascii() and text.isdigit() and len(text) < 19)
