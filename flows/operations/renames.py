"""Carries what flows have stored over to a model's or a field's new name. Models go by their lower-case labels."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from django.db.models import Exists, F, Max, OuterRef, Q

from errorcodes import assign_codes
from flows.db import schema
from flows.db.primary import atomic
from flows.engine.events.dispatching import RENAMED
from flows.exceptions import WrongState
from flows.language.graph import Event
from flows.models import Listener, Message, ProcessDefinition, ProcessInstance, Rename, Started
from flows.models.graphs import restamped
from flows.operations import definitions
from flows.records import snapshots
from flows.registry import labels_of, registry

_LISTENER_COLUMNS = ("model", "event", "process", "starts_id", "record_model", "via")


@assign_codes()
def rename_model(old: str, new: str) -> None:
    """Move instances, once-only marks, listeners and kept events to the new label. Records must keep their keys."""
    with atomic():
        instances = ProcessInstance.objects.filter(record_model=old)
        # These are nearly all, and need not hold anyone up.
        instances.filter(state=ProcessInstance.State.COMPLETED).update(record_model=new)
        # Every save, start and batch reads the definitions, so none can go on with the old label after this.
        schema.lock_table(ProcessDefinition)
        if not _note("", old, new):
            return
        Rename.objects.filter(model=old).update(model=new)
        instances.update(record_model=new)
        marks = Started.objects.filter(record_model=old)
        same = Started.objects.filter(record_model=new, record_key=OuterRef("record_key"), process=OuterRef("process"))
        marks.filter(Exists(same)).delete()
        marks.update(record_model=new)
        Message.objects.filter(kind=Message.Kind.RELATED, name=old).update(name=new)
        for message in _events_on([old]):
            message.notice["event"]["model"] = new
            message.save(update_fields=["payload"])
        Listener.objects.filter(event=RENAMED, model__in=[old, new]).delete()
        _on_models().filter(model=old).update(model=new)
        Listener.objects.filter(record_model=old).update(record_model=new)
        Listener.objects.create(model=old, event=RENAMED, record_model=new)
        _drop_repeated_listeners()


@assign_codes()
def rename_field(label: str, old: str, new: str) -> None:
    """Let stored definitions find the field, and rename it in listeners and in the values kept of rows."""
    with atomic():
        if not _note(label, old, new):
            return
        # The listener under the old name stays, for code that still has that.
        for listener in Listener.objects.filter(model=label, via=old):
            listener.pk, listener.via = None, new
            listener.save()
        _drop_repeated_listeners()
        labels = {label, *(each.label for each in registry.models.values() if label in labels_of(each.model))}
        for message in _events_on(labels):
            event = message.notice["event"]
            event["values"] = snapshots.renamed(event["values"], old, new)
            message.save(update_fields=["payload"])
        deleted = ProcessInstance.objects.unfinished().filter(record_model__in=labels, memory__has_key="snapshot")
        for instance in deleted.select_for_update(no_key=True):
            instance.memory["snapshot"] = snapshots.renamed(instance.memory["snapshot"], old, new)
            instance.save(update_fields=["memory"])


@assign_codes()
def forget_model(label: str) -> None:
    """Delete the triggers, once-only marks and kept events of a model that is gone for good."""
    with atomic():
        live = ProcessInstance.objects.in_state("live").filter(record_model=label)
        if name := live.values_list("process", flat=True).first():
            raise WrongState(f"{name} has live instances over {label}. Run `flows cancel --process {name}` first.")
        _on_models().filter(Q(model=label) | Q(record_model=label)).delete()
        Started.objects.filter(record_model=label).delete()
        _events_on([label]).delete()


def labels_in_use() -> set[str]:
    """The models that live instances run over or listen to, that triggers name, or that have once-only marks."""
    live = ProcessInstance.objects.in_state("live")
    listeners = _on_models().filter(Q(starts__isnull=False) | Exists(live.filter(process=OuterRef("process"))))
    return {
        *live.values_list("record_model", flat=True).distinct(),
        *Started.objects.values_list("record_model", flat=True).distinct(),
        *listeners.values_list("model", flat=True),
        *Listener.objects.filter(starts__isnull=False).values_list("record_model", flat=True),
    } - {""}


def reuse_labels(labels: Collection[str]) -> None:
    """Stop taking these for the old names of other models, since new models have them."""
    with atomic():
        if not Rename.objects.of_models().filter(old__in=labels).delete()[0]:
            return
        Listener.objects.filter(event=RENAMED, model__in=labels).delete()
        _recompile()
        for definition in ProcessDefinition.objects.current():
            if not definition.graph.defect:
                definitions.listen(definition, definition.graph)


def _note(model: str, old: str, new: str) -> bool:
    """Store the rename, or return False if nothing has been published that it could concern."""
    last = ProcessDefinition.objects.aggregate(last=Max("pk"))["last"]
    if last is None or old == new:
        return False
    alike = Rename.objects.filter(model=model)
    alike.filter(new=old).update(new=new)
    alike.filter(old=F("new")).delete()
    Rename.objects.create(model=model, old=old, new=new, last_definition=last)
    _recompile()
    return True


def _recompile() -> None:
    """Every process caches graphs by digest, so new digests make each compile the definitions again."""
    for digest in list(ProcessDefinition.objects.values_list("digest", flat=True).distinct()):
        ProcessDefinition.objects.filter(digest=digest).update(digest=restamped(digest))


def _on_models() -> Any:
    return Listener.objects.exclude(event__in=[Event.MESSAGE, RENAMED])


def _events_on(labels: Collection[str]) -> Any:
    stored = Message.objects.exclude(kind=Message.Kind.SENT).filter(payload__event__model__in=list(labels))
    return stored.select_for_update()


def _drop_repeated_listeners() -> None:
    by_content = {row[1:]: row[0] for row in Listener.objects.values_list("pk", *_LISTENER_COLUMNS)}
    Listener.objects.exclude(pk__in=by_content.values()).delete()
