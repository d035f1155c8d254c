"""Publishing definitions, and switching processes on and off."""

from __future__ import annotations

import logging
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from errorcodes import assign_codes
from flows import language
from flows.db import clock
from flows.db.primary import atomic
from flows.engine.events import delivery
from flows.exceptions import NotFound
from flows.language.graph import Process
from flows.models import Listener, ProcessDefinition, ProcessInstance
from flows.models.graphs import digest_to_publish
from flows.operations.base import actor_of

logger = logging.getLogger("flows")


@assign_codes()
def validate(text: str) -> list[Process]:
    """Return the processes in the text, or raise a DefinitionError with every problem. Nothing is stored."""
    return language.parse(text)


@assign_codes()
def publish(text: str, *, by: Any = None) -> list[ProcessDefinition]:
    """Publish the definitions in the text, all or none. One whose text is unchanged keeps its version."""
    processes = language.parse(text)
    with atomic():
        return [publish_process(process, by=by) for process in processes]


@assign_codes()
def switch(name: str, *, on: bool, by: Any = None) -> ProcessDefinition:
    """Switch a process on or off. One that is off starts no instance, and those that are running go on."""
    with atomic():
        lock(name)
        definition = find(name)
        definition.enabled = on
        definition.save(update_fields=["enabled"])
        listen(definition, definition.graph)
    logger.info("%s was switched %s by %s.", name, "on" if on else "off", actor_of(by) or "the application")
    return definition


def find(name: str, version: int | None = None) -> ProcessDefinition:
    versions = ProcessDefinition.objects.filter(name=name) if name.isprintable() else ProcessDefinition.objects.none()
    found = (versions.current() if version is None else versions.filter(version=version)).first()
    if found is None:
        raise unknown(name) if version is None else NotFound(f"{name[:100]!r} has no version {version}.")
    return found


def unknown(name: str) -> NotFound:
    return NotFound(f"No process named {name[:100]!r} is published.")


def publish_process(process: Process, *, by: Any = None) -> ProcessDefinition:
    """Store the process as a new version, unless its text is unchanged. Call it inside a transaction."""
    lock(process.name)
    earlier = ProcessDefinition.objects.current().filter(name=process.name).first()
    if earlier and earlier.source == process.source:
        return earlier
    if earlier:
        earlier.is_current = False
        earlier.save(update_fields=["is_current"])
    definition = ProcessDefinition.objects.create(
        name=process.name,
        version=earlier.version + 1 if earlier else 1,
        description=process.description,
        source=process.source,
        digest=digest_to_publish(process.source),
        enabled=earlier.enabled if earlier else True,
        published_at=clock.moment(),
        published_by=actor_of(by),
    )
    listen(definition, process)
    return definition


def in_use() -> QuerySet[ProcessDefinition]:
    """The current versions, and those that have live instances."""
    has_instances = Exists(
        ProcessInstance.objects.in_state("live").filter(process=OuterRef("name"), definition=OuterRef("pk"))
    )
    return ProcessDefinition.objects.filter(Q(is_current=True) | has_instances).order_by("name", "pk")


def refresh_listeners() -> None:
    """Add the listeners that the versions in use need under today's code, which may register more models."""
    for definition in in_use():
        with atomic():
            lock(definition.name)
            _listen_for_instances(definition.graph)


def lock(name: str) -> None:
    """Lock a process until the transaction ends, by the row of its first version, which never changes."""
    if name.isprintable():
        list(ProcessDefinition.objects.filter(name=name, version=1).select_for_update(no_key=True).values_list("pk"))


def listen(definition: ProcessDefinition, process: Process) -> None:
    """Write the Listener rows for the definition's trigger, and for the events that its instances need."""
    listeners = Listener.objects.filter(process=definition.name)
    listeners.filter(starts__isnull=False).delete()
    record_model = process.record.label if process.record else ""
    if (trigger := process.trigger) and definition.enabled and (model := trigger.message or record_model):
        Listener.objects.create(
            model=model, event=trigger.event, starts=definition, process=definition.name, record_model=record_model
        )
    _listen_for_instances(process)


def _listen_for_instances(process: Process) -> None:
    """Earlier versions' listeners stay, for the instances that still run on them."""
    common: dict[str, Any] = {"process": process.name, "record_model": process.record.label if process.record else ""}
    for model, event, via in delivery.listened_for(process):
        Listener.objects.get_or_create(model=model, event=event, via=via, starts=None, **common)
