"""Cursor pages, which cost the same however deep they are."""

from __future__ import annotations

import re
from typing import Any

from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request

from flows.api.fields import Query

PAGE_SIZE = 50
LARGEST_PAGE = 200


class PageQuery(Query):
    cursor = serializers.CharField(required=False, help_text="From a page's `next` or `previous`.")
    page_size = serializers.IntegerField(default=PAGE_SIZE, min_value=1, max_value=LARGEST_PAGE)


class Pages(CursorPagination):
    page_size = PAGE_SIZE
    page_size_query_param = "page_size"
    max_page_size = LARGEST_PAGE
    ordering = "-id"

    def get_page_size(self, request: Request) -> int:
        size: int = PageQuery().fields["page_size"].run_validation(request.GET.get("page_size", PAGE_SIZE))
        return size

    def decode_cursor(self, request: Request) -> Cursor | None:
        refusal = serializers.ValidationError({"cursor": ["This is not a cursor of this list."]})
        try:
            cursor = super().decode_cursor(request)
        except NotFound:
            raise refusal from None
        pattern = r"[^\0]*" if self.ordering[0] == "name" else r"[0-9]{1,18}"
        if cursor and cursor.position is not None and not re.fullmatch(pattern, str(cursor.position)):
            raise refusal
        return cursor

    def get_schema_operation_parameters(self, view: Any) -> list[Any]:
        return []
