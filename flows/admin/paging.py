"""Pages and counts that cost the same however long the list is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.formats import number_format

PAGE_SIZE = 50
MOST_COUNTED = 100_000
LARGEST_ID = 2**63 - 1


def number(value: int) -> str:
    return number_format(value, use_l10n=True, force_grouping=True)


@dataclass(frozen=True)
class Total:
    """A row count with an upper bound, for display. Confirmations count exactly instead."""

    value: int
    is_capped: bool = False

    @classmethod
    def of(cls, rows: QuerySet[Any], most: int = MOST_COUNTED) -> Total:
        counted = rows.order_by()[: most + 1].count()
        return cls(min(counted, most), counted > most)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __str__(self) -> str:
        return number(self.value) + "+" * self.is_capped


@dataclass(frozen=True)
class Slice:
    rows: list[Any]
    #: The addresses of the first and the next page, where there is one to go to.
    first: str
    next: str


def page_of(request: HttpRequest, rows: QuerySet[Any], *, size: int = PAGE_SIZE, oldest_first: bool = False) -> Slice:
    """Load the page that the request asks for. Pages start after an id, so new or removed rows do not shift them."""
    query = request.GET.copy()
    after = query.pop("after", [""])[-1]
    first = ""
    if after.isdecimal() and len(after) < len(str(LARGEST_ID)):
        rows = rows.filter(pk__gt=after) if oldest_first else rows.filter(pk__lt=after)
        first = f"?{query.urlencode()}"
    found = list(rows.order_by("pk" if oldest_first else "-pk")[: size + 1])
    if len(found) <= size:
        return Slice(found, first, "")
    query["after"] = str(found[size - 1].pk)
    return Slice(found[:size], first, f"?{query.urlencode()}")
