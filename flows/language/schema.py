"""The keys of a definition file, as pydantic models.

Processes, forms, steps and args are validated separately, so that a problem in one does not hide those in another.
"""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import models_json_schema

from flows.language import maximums
from flows.language.scalars import Label, Name, Names, Period, Scalar, Scalars, Text, Texts, number, valid_name


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)

    #: An example for the error message, when the value is not a mapping or lacks a key.
    example: ClassVar[str] = ""


class RetryKeys(Keys):
    example = "{ count: 3, every: PT30S }"

    count: Annotated[int, number(1, maximums.RETRY_COUNT, whole=True)]
    every: Period
    backoff: Annotated[float, number(1, maximums.BACKOFF)] = 1
    max_every: Period | None = None
    jitter: Annotated[float, number(0, 1)] = 0


class NotifyKeys(Keys):
    example = "{ to: customer.email, subject: ..., body: ... }"

    to: Annotated[Texts, Field(min_length=1)]
    subject: Text
    body: Text
    html: Text | None = None
    attach: Names = []
    for_each: Text | None = None
    outcome: Text | None = None


class AfterKeys(Keys):
    example = "{ after: P3D, then: <step> }"

    after: Period
    then: Name


class UntilKeys(Keys):
    example = "{ until: <date field>, then: <step> }"

    until: Text
    then: Name


class AssigneeKeys(Keys):
    example = "{ path: <path to a user>, fallback: <group> }"

    path: Text | None = None
    fallback: Name


def _group_alone(value: Any) -> Any:
    if value == "personal":
        raise ValueError(f"`personal` has no meaning in Django. Name the user by a path: `{AssigneeKeys.example}`.")
    if isinstance(value, dict) and "path" not in value:
        raise ValueError(f"it has no `path`. Write a group's name, or `{AssigneeKeys.example}`.")
    return value if isinstance(value, dict) else {"fallback": valid_name(value)}


class LimitKeys(Keys):
    example = "{ name: <limit>, key: <path> }"

    name: Name
    key: Text | None = None


def _limit_alone(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": valid_name(value)}


class Args(Keys):
    """The base of every step's args. An `end` step uses it as it is, and so takes no keys."""


class RoutedArgs(Args):
    next: Name | None = None


class SetterArgs(RoutedArgs):
    set_field: Text | None = None
    set_relation_field: Text | None = None
    clear_field: Text | None = None
    value: Scalar = None
    set: Annotated[dict[str, Scalar], Field(min_length=1)] | None = None


class ServiceArgs(SetterArgs):
    delegate: Text | None = None
    call: Text | None = None
    notify: NotifyKeys | None = None
    topic: Name | None = None
    compensate: bool | None = None
    fields: dict[str, Scalar] | None = None
    uses: Names | None = None
    produces: Names | None = None
    retry: RetryKeys | None = None
    on_error: Name | None = None
    catch: Annotated[dict[str, Name], Field(min_length=1)] | None = None
    time_limit: Period | None = None
    breaker: Name | None = None
    undo: Text | None = None
    limit: Annotated[LimitKeys, BeforeValidator(_limit_alone, json_schema_input_type=str | LimitKeys)] | None = None


class DecisionArgs(RoutedArgs):
    if_: Text = Field(alias="if")
    then: Name
    else_: Name | None = Field(None, alias="else")
    uses: Names | None = None


class UserTaskArgs(SetterArgs):
    assignee: Annotated[AssigneeKeys, BeforeValidator(_group_alone, json_schema_input_type=str | AssigneeKeys)]
    form: Name | None = None
    timeout: AfterKeys | None = None
    expire: UntilKeys | None = None
    separate_from: Names | None = None


class WaitArgs(RoutedArgs):
    after: Period | None = None
    until: Text | None = None
    on_create: Text | None = None
    on_update: Text | None = None
    on_transition: Text | None = None
    if_: Text | None = Field(None, alias="if")
    message: Name | None = None
    key: Text | None = None
    into: Name | None = None
    via: Text | None = None
    when: Annotated[Texts, Field(min_length=1)] | None = None
    expire: AfterKeys | None = None


class ParallelArgs(RoutedArgs):
    branches: Annotated[Names, Field(min_length=2)]


ARGS: dict[str, type[Args]] = {
    "serviceTask": ServiceArgs,
    "script": ServiceArgs,
    "decision": DecisionArgs,
    "userTask": UserTaskArgs,
    "wait": WaitArgs,
    "parallel": ParallelArgs,
    "end": Args,
}
SETTER_SHAPES = ("setField", "setRelationField", "clearField", "set")
SHAPES = (*SETTER_SHAPES, "delegate", "call", "notify", "topic", "compensate")
FAILURE_KEYS = ("retry", "onError", "catch", "timeLimit", "breaker", "undo")


def _later(model: type[Keys]) -> PlainValidator:
    """Accept any entry here, as it is validated separately later. The JSON Schema still describes it as `model`."""
    return PlainValidator(lambda entry: entry, json_schema_input_type=model)


class StepKeys(Keys):
    example = "{ name: ..., kind: ..., args: { ... } }"

    name: Name
    kind: Literal["serviceTask", "script", "decision", "userTask", "wait", "parallel", "end"]
    args: dict[str, Any] | None = None


class TriggerKeys(Keys):
    example = "{ onCreate: <Model> }"

    on_create: Text | None = None
    on_update: Text | None = None
    on_transition: Text | None = None
    on_delete: Text | None = None
    on_notify_failed: Text | None = None
    on_message: Name | None = None
    into: Name | None = None
    when: Annotated[Texts, Field(min_length=1)] | None = None
    business_key: Text | None = None
    business_key_strategy: Literal["timestamp"] | None = None
    repeat: bool = False


class AbortKeys(Keys):
    example = "{ status: [...], then: <step> }"

    status: Annotated[Scalars, Field(min_length=1)]
    then: Name | None = None


class VarKeys(Keys):
    example = "{ name: ..., clearAfter: <step> }"

    name: Name
    clear_after: Name | None = None


class ProcessKeys(Keys):
    example = "{ name: ..., trigger: ..., steps: [...] }"

    name: Name
    description: Label = ""
    trigger: TriggerKeys | None = None
    record: Text | None = None
    abort_on: AbortKeys | None = None
    when_deleted: Literal["abort", "refuse"] | None = None
    priority: Annotated[int, number(-maximums.PRIORITY, maximums.PRIORITY, whole=True)] = 0
    one_at_a_time: Text | None = None
    vars: list[VarKeys] = []
    steps: list[Annotated[Any, _later(StepKeys)]] = Field(min_length=1)


class FormKeys(Keys):
    example = "{ name: ..., forEntity: <Model>, fields: [...], actions: [...] }"

    name: Name
    description: Label = ""
    for_entity: Text | None = None
    fields: Texts = []
    editable: Texts = []
    actions: Names = []


class FileKeys(Keys):
    example = "processes: [...]"

    name: Label = ""
    description: Label = ""
    version: Label = ""
    processes: list[Annotated[Any, _later(ProcessKeys)]] = Field(min_length=1)
    forms: list[Annotated[Any, _later(FormKeys)]] = []


def file_schema() -> dict[str, Any]:
    models: list[type[Keys]] = [FileKeys, *dict.fromkeys(ARGS.values())]
    definitions = models_json_schema([(model, "validation") for model in models])[1]["$defs"]
    definitions["StepKeys"]["allOf"] = [
        {
            "if": {"properties": {"kind": {"const": kind}}},
            "then": {"properties": {"args": {"$ref": f"#/$defs/{args.__name__}"}}},
        }
        for kind, args in ARGS.items()
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("FileKeys"),
        "title": "Process definitions",
        "$defs": definitions,
    }
