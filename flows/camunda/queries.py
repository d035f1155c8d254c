"""The filters, order and page of a request for tasks, from its query string and its body."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Annotated, Any, Literal, Self

from django.http import QueryDict
from pydantic import BeforeValidator, Field, field_validator, model_validator

from flows.camunda import variables
from flows.camunda.bodies import (
    NO_SUCH_FILTER,
    NO_TENANTS,
    Body,
    Count,
    Name,
    Names,
    ProcessFilters,
    equal,
)
from flows.operations.external.finding import Filter

_ORDERS = {
    "id": "id",
    "createTime": "offered_at",
    "lockExpirationTime": "locked_until",
    "processInstanceId": "instance",
    "processDefinitionId": "definition",
    "processDefinitionKey": "process",
    "taskPriority": "priority",
}

Date = Annotated[float, BeforeValidator(lambda text: variables.parse_date(str(text)))]
Priority = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class Order(Body):
    sort_by: str | None = None
    sort_order: Literal["asc", "desc"] | None = None

    @field_validator("sort_by")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in _ORDERS:
            raise ValueError(f"tasks are sorted only by {', '.join(_ORDERS)}")
        return name

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.sort_by is None) != (self.sort_order is None):
            raise ValueError("`sortBy` and `sortOrder` come together")
        return self


class Query(ProcessFilters, Order):
    unsupported = {
        "tenantIdIn": NO_TENANTS,
        **dict.fromkeys(("externalTaskId", "externalTaskIdIn", "executionId"), NO_SUCH_FILTER),
    }

    topic_name: Name | None = None
    worker_id: Name | None = None
    activity_id: Name | None = None
    activity_id_in: Names = []
    process_instance_id: Name | None = None
    process_instance_id_in: Names = []
    lock_expiration_before: Date | None = None
    lock_expiration_after: Date | None = None
    priority_higher_than_or_equals: Priority | None = None
    priority_lower_than_or_equals: Priority | None = None
    locked: bool = False
    not_locked: bool = False
    with_retries_left: bool = False
    no_retries_left: bool = False
    active: bool = False
    suspended: bool = False
    sorting: Annotated[list[Order], Field(max_length=1)] = []
    first_result: Count = 0
    max_results: Count | None = None

    @classmethod
    def of(cls, parameters: QueryDict, body: Any) -> Self:
        given: dict[str, Any] = {
            # A list comes with commas, or as a repeated parameter.
            key: [part for text in texts for part in text.split(",") if part] if key.endswith("In") else texts[-1]
            for key, texts in parameters.lists()
        }
        return cls.read({**body, **given} if isinstance(body, dict) else body)

    def filter(self) -> Filter:
        before, after = self.lock_expiration_before, self.lock_expiration_after
        optional = [
            (self.worker_id is not None, Filter.worker(self.worker_id or "")),
            (before is not None or after is not None, Filter.lock_ends(before=before, after=after)),
            (self.locked, Filter.locked()),
            (self.not_locked, ~Filter.locked()),
            (self.with_retries_left, ~Filter.stalled()),
            (self.no_retries_left, Filter.stalled()),
            (self.active, ~Filter.suspended()),
            (self.suspended, Filter.suspended()),
        ]
        return (
            reduce(operator.and_, (condition for asked, condition in optional if asked), super().filter())
            & Filter.priority(least=self.priority_higher_than_or_equals, most=self.priority_lower_than_or_equals)
            & equal("topic", self.topic_name)
            & equal("step", self.activity_id)
            & Filter.among("step", self.activity_id_in)
            & equal("instance", self.process_instance_id)
            & Filter.among("instance", self.process_instance_id_in)
        )

    def page(self) -> dict[str, Any]:
        order = self.sorting[0] if self.sorting else self
        return {
            "order": _ORDERS[order.sort_by or "id"],
            "descending": order.sort_order == "desc",
            "first": self.first_result,
            "most": self.max_results,
        }
