"""Parses the request bodies. Unknown keys are ignored, and null is the same as absent."""

from __future__ import annotations

import json
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from flows.camunda import variables
from flows.exceptions import InvalidInput
from flows.operations.external.finding import Filter
from flows.operations.external.locks import MOST_TASKS, Subscription
from flows.operations.external.outcomes import Values

_LONGEST_POLL = 1_800_000
_MOST_TOPICS = 200

NO_TENANTS = "there are no tenants"
NO_SUCH_FILTER = "tasks are filtered by topic, worker, process, step, instance, business key and state"


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("only printable characters are allowed")
    return text


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


Name = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_printable)]
Names = Annotated[list[Name], Field(max_length=MOST_TASKS)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
#: A duration that clients send in milliseconds, converted to seconds.
Wait = Annotated[float, Field(ge=0, le=2**63), AfterValidator(lambda milliseconds: milliseconds / 1000)]
LockTime = Annotated[Wait, Field(gt=0)]
#: Any value, converted to text. Some clients pass on whatever they are given, and a failure must not be refused.
Prose = Annotated[Any, BeforeValidator(_as_text)]


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)

    #: Keys of the protocol that are refused, each with the reason. Ignoring one would give a wrong answer.
    unsupported: ClassVar[dict[str, str]] = {}

    @classmethod
    def read(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            where = ".".join(str(part)[:100] for part in problem["loc"]) or "The body"
            raise InvalidInput(f"{where}: {problem['msg'].removeprefix('Value error, ')}.") from None

    @model_validator(mode="before")
    @classmethod
    def _given(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("a JSON object is expected")
        for key, reason in cls.unsupported.items():
            if data.get(key) not in (None, "", [], {}):
                raise InvalidInput(f"`{key}` is not supported: {reason}.")
        return {key: value for key, value in data.items() if value is not None}


class ValueInfo(Body):
    transient: bool = False


class Variable(Body):
    type: str | None = None
    value: Any = None
    value_info: ValueInfo = ValueInfo()


def _plain(given: dict[str, Variable]) -> dict[str, Any]:
    return {name: variables.read(name, variable.type, variable.value) for name, variable in given.items()}


class ProcessFilters(Body):
    business_key: Name | None = None
    process_definition_id: Name | None = None
    process_definition_id_in: Names = []
    process_definition_key: Name | None = None
    process_definition_key_in: Names = []

    def filter(self) -> Filter:
        return (
            equal("business_key", self.business_key)
            & equal("definition", self.process_definition_id)
            & Filter.among("definition", self.process_definition_id_in)
            & equal("process", self.process_definition_key)
            & Filter.among("process", self.process_definition_key_in)
        )


def equal(what: str, value: str | None) -> Filter:
    return Filter.among(what, [] if value is None else [value])


class Topic(ProcessFilters):
    unsupported = {
        "tenantIdIn": NO_TENANTS,
        "processDefinitionVersionTag": "versions have no tags",
        "processVariables": NO_SUCH_FILTER,
    }

    topic_name: Name
    lock_duration: LockTime
    variables: list[str] | None = None
    local_variables: bool = False
    include_extension_properties: bool = False
    deserialize_values: bool = False

    def subscription(self) -> Subscription:
        return Subscription(lock_seconds=self.lock_duration, only=self.filter())


class Sorting(Body):
    sort_by: Literal["createTime"]
    sort_order: Literal["asc", "desc"]


class FromWorker(Body):
    worker_id: Name


class Fetch(FromWorker):
    max_tasks: Count = 0
    topics: Annotated[list[Topic], Field(max_length=_MOST_TOPICS)] = []
    use_priority: bool = False
    sorting: list[Sorting] = []
    async_response_timeout: Annotated[int, Field(ge=0, le=_LONGEST_POLL)] = 0


class Answer(FromWorker):
    variables: dict[str, Variable] = {}
    local_variables: dict[str, Variable] = {}

    def values(self) -> Values:
        given = self.local_variables | self.variables
        return Values(
            vars=_plain(self.variables),
            local=_plain(self.local_variables),
            transient=frozenset(name for name, variable in given.items() if variable.value_info.transient),
        )


class Failure(Answer):
    error_message: Prose = ""
    error_details: Prose = None
    retries: Count | None = None
    retry_timeout: Wait = 0


class BpmnError(Answer):
    error_code: Name
    error_message: Prose = ""


class Lock(FromWorker):
    lock_duration: LockTime


class ExtendLock(FromWorker):
    new_duration: LockTime


class Retries(Body):
    retries: Count


class BulkRetries(Retries):
    unsupported = dict.fromkeys(
        ("processInstanceIds", "externalTaskQuery", "processInstanceQuery", "historicProcessInstanceQuery"),
        "name the tasks in `externalTaskIds`",
    )

    external_task_ids: Annotated[Names, Field(min_length=1)]


class Start(Body):
    unsupported = {"startInstructions": "an instance starts at its first step", "caseInstanceId": "there are no cases"}

    variables: dict[str, Variable] = {}
    business_key: str = ""
    with_variables_in_return: bool = False

    def values(self) -> dict[str, Any]:
        if any(variable.value_info.transient for variable in self.variables.values()):
            raise InvalidInput("A start runs no step, so none would see a transient variable. Use `clearAfter`.")
        return _plain(self.variables)
