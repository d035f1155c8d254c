"""The options that say which instances a subcommand acts on: ids, filters, or `--all`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from flows.exceptions import InvalidInput, NotFound
from flows.management.arguments import name, number
from flows.models import ProcessDefinition, ProcessInstance
from flows.operations import definitions
from flows.operations.base import Subject
from flows.operations.selection import INSTANCE_STATES, Filter, stored_key
from flows.registry import registry

_FILTERS = ("process", "step", "code", "group", "state", "record")


@dataclass(frozen=True)
class Selection:
    """The rows to act on, loaded once so that they are the ones that were counted and confirmed."""

    targets: list[Subject]

    @classmethod
    def load(cls, rows: QuerySet[Any]) -> Selection:
        columns = ("pk",) if rows.model is ProcessInstance else ("instance_id", "visit")
        return cls(list(rows.order_by("pk").only(*columns)))

    @property
    def instance_ids(self) -> list[int]:
        return sorted({one.pk if isinstance(one, ProcessInstance) else one.instance_id for one in self.targets})


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("which instances", "Give ids, filters or --all. Filters narrow each other.")
    group.add_argument("ids", nargs="*", type=number, metavar="ID", help="An instance's id.")
    group.add_argument("--process", type=name)
    group.add_argument("--step", type=name, help="The step that it is at, or that failed.")
    group.add_argument("--code", type=number, help="The error code of its failure.")
    group.add_argument("--group", type=name, metavar="KEY", help="A group of causes, from `flows status`.")
    group.add_argument("--state", choices=INSTANCE_STATES)
    group.add_argument("--record", type=name, metavar="MODEL:KEY", help="Such as billing.Invoice:42.")
    group.add_argument("--all", action="store_true", help="Every instance that this can apply to.")


def parsed(options: Namespace) -> Filter:
    """Build a Filter from the options. An id, process or step that does not exist is refused as a typing mistake."""
    if not (options.ids or options.all or any(getattr(options, key) is not None for key in _FILTERS)):
        raise InvalidInput(f"Say which instances: give ids, filters (--{', --'.join(_FILTERS)}) or --all.")
    known = ProcessInstance.objects.filter(pk__in=options.ids).values_list("pk", flat=True)
    if unknown := sorted(set(options.ids) - set(known)):
        raise NotFound(f"There is no instance with the id {', '.join(map(str, unknown))}.")
    versions = ProcessDefinition.objects.all()
    if options.process is not None:
        versions = versions.filter(name=definitions.find(options.process).name)
    if options.step is not None and not any(options.step in version.graph.steps for version in versions):
        raise NotFound(f"No step of {options.process or 'any process'} is named {options.step!r}.")
    record_model, record_key = (None, None) if options.record is None else _record(options.record)
    return Filter(
        ids=options.ids or None,
        process=options.process,
        step=options.step,
        code=options.code,
        group=options.group,
        state=options.state,
        record_model=record_model,
        record_key=record_key,
    )


def _record(text: str) -> tuple[str, str]:
    """Split MODEL:KEY into a label and a key. The record is not loaded, as it may have been deleted."""
    label, colon, key = text.partition(":")
    registration = registry.models.get(label.lower())
    if registration is None or not colon:
        known = ", ".join(sorted(each.model._meta.label for each in registry.models.values())) or "none"
        raise InvalidInput(f"--record takes MODEL:KEY, not {text!r}. The registered models are: {known}.")
    try:
        return registration.label, stored_key(registration.label, key)
    except ValidationError as error:
        raise InvalidInput(f"{key!r} is not a key of {registration.model._meta.label}.") from error
