"""Which instances a subcommand acts on: those named by id, those that filters match, or all."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError

from flows.exceptions import InvalidInput, NotFound
from flows.management.arguments import name, number
from flows.models import Incident, ProcessDefinition, ProcessInstance
from flows.models.incidents import IncidentQuerySet
from flows.models.instances import Activity, InstanceQuerySet
from flows.operations import actions, definitions
from flows.operations.base import Subject
from flows.registry import registry

_FILTERS = ("process", "step", "code", "group", "state", "record")


@dataclass(frozen=True)
class Selection:
    """Read once, so that what is acted on is what was counted and confirmed."""

    targets: list[Subject]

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
    group.add_argument("--state", choices=Activity.values)
    group.add_argument("--record", type=name, metavar="MODEL:KEY", help="Such as billing.Invoice:42.")
    group.add_argument("--all", action="store_true", help="Every instance that this can apply to.")


def failing(options: Namespace) -> Selection:
    """Stalled and retrying steps. One that only waits is never reached by accident."""
    instances, where = _instances(options), _where(options)
    if options.group is not None:
        return Selection(list(_incidents(options).open().filter(instance__in=instances).only("instance_id", "visit")))
    if options.ids and not where:
        return _of(instances)
    paths = actions.failing_paths(instances, by_id=bool(options.ids), state=options.state, **where)
    return Selection(list(paths.order_by("pk").only("instance_id", "visit")))


def live(options: Namespace, **lookups: Any) -> Selection:
    """`lookups` say which of them the operation applies to. One that is named by id is left for it to refuse."""
    instances = _at_place(options)
    return _of(instances if options.ids else instances.live().filter(**lookups))


def unfinished(options: Namespace) -> Selection:
    instances = _at_place(options)
    return _of(instances if options.ids else instances.unfinished())


def routed(options: Namespace) -> Selection:
    """Instances that ended on an error route."""
    instances = _instances(options)
    if options.ids and options.group is None and not _where(options):
        return _of(instances)
    group = {} if options.group is None else {"group": options.group}
    return _of(actions.routed(instances, **_where(options), **group))


def _at_place(options: Namespace) -> InstanceQuerySet:
    instances, where = _instances(options), _where(options)
    if options.group is not None:
        return instances.filter(pk__in=_incidents(options).open().values("instance_id"))
    return instances.with_token(**where) if where else instances


BY_REACH = {
    actions.Reach.FAILING_PATHS: failing,
    actions.Reach.UNFINISHED_INSTANCES: unfinished,
    actions.Reach.ROUTED_INSTANCES: routed,
}


def _of(instances: InstanceQuerySet) -> Selection:
    return Selection(list(instances.order_by("pk").only("pk")))


def _where(options: Namespace) -> dict[str, Any]:
    return {key: value for key in ("step", "code") if (value := getattr(options, key)) is not None}


def _incidents(options: Namespace) -> IncidentQuerySet:
    incidents = Incident.objects.filter(**_where(options)).order_by("pk")
    return incidents if options.group is None else incidents.filter(group=options.group)


def _instances(options: Namespace) -> InstanceQuerySet:
    if not (options.ids or options.all or any(getattr(options, key) is not None for key in _FILTERS)):
        raise InvalidInput(f"Say which instances: give ids, filters (--{', --'.join(_FILTERS)}) or --all.")
    instances, versions = ProcessInstance.objects.all(), ProcessDefinition.objects.all()
    if options.ids:
        instances = instances.filter(pk__in=options.ids)
        if unknown := sorted(set(options.ids) - set(instances.values_list("pk", flat=True))):
            raise NotFound(f"There is no instance with the id {', '.join(map(str, unknown))}.")
    if options.process is not None:
        definitions.find(options.process)
        instances, versions = instances.filter(process=options.process), versions.filter(name=options.process)
    if options.step is not None and not any(options.step in version.graph.steps for version in versions):
        raise NotFound(f"No step of {options.process or 'any process'} is named {options.step!r}.")
    if options.state is not None:
        instances = instances.in_state(options.state)
    if options.record is not None:
        instances = instances.filter(**_record(options.record))
    return instances


def _record(text: str) -> dict[str, str]:
    """From the key alone, as the record may have been deleted."""
    label, colon, key = text.partition(":")
    registration = registry.models.get(label.lower())
    if registration is None or not colon:
        known = ", ".join(sorted(each.model._meta.label for each in registry.models.values())) or "none"
        raise InvalidInput(f"--record takes MODEL:KEY, not {text!r}. The registered models are: {known}.")
    try:
        return {"record_model": registration.label, "record_key": str(registration.model._meta.pk.to_python(key))}
    except ValidationError as error:
        raise InvalidInput(f"{key!r} is not a key of {registration.model._meta.label}.") from error
