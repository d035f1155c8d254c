from auditlog.registry import auditlog
from django.db import models
from django_fsm import FSMField, transition
from django_lifecycle import AFTER_UPDATE, LifecycleModelMixin, hook
from django_lifecycle.conditions import WhenFieldHasChanged
from model_utils import FieldTracker
from model_utils.fields import MonitorField
from model_utils.models import SoftDeletableModel, TimeStampedModel
from polymorphic.managers import PolymorphicManager
from polymorphic.models import PolymorphicModel
from safedelete.models import SafeDeleteModel
from simple_history.models import HistoricalRecords

#: The changes that the models' own code has seen, as (field, new value).
announced = []


class Item(models.Model):
    status = models.CharField(max_length=20, default="new")
    note = models.CharField(max_length=100, default="")

    class Meta:
        abstract = True

    def __str__(self):
        return self.note


class Chronicled(Item):
    history = HistoricalRecords()


@auditlog.register()
class Audited(Item):
    pass


class Tracked(Item, TimeStampedModel):
    status_changed = MonitorField(monitor="status")
    tracker = FieldTracker(["status", "note"])

    def save(self, **kwargs):
        announced.extend((name, getattr(self, name)) for name in sorted(self.tracker.changed()))
        super().save(**kwargs)


class Hooked(LifecycleModelMixin, Item):
    @hook(AFTER_UPDATE, condition=WhenFieldHasChanged("status", has_changed=True))
    def announce_status(self):
        announced.append(("status", self.status))

    @hook(AFTER_UPDATE, condition=WhenFieldHasChanged("note", has_changed=True))
    def announce_note(self):
        announced.append(("note", self.note))


class Machine(Item):
    status = FSMField(default="new", protected=True)
    payment = FSMField(default="unpaid", protected=True)
    tracker = FieldTracker(["status"])

    @transition(status, source="new", target="open")
    def open(self):
        self.note = "opened"

    @transition(status, source="open", target="closed")
    def close(self):
        pass


class Defaulted(Item):
    status = models.CharField(max_length=20, db_default="new")


class OnTheRoad(PolymorphicManager):
    def get_queryset(self):
        return super().get_queryset().exclude(note="scrapped")


class Vehicle(PolymorphicModel, Item):
    objects = OnTheRoad()

    class Meta:
        base_manager_name = "everything"

    everything = PolymorphicManager()


class Truck(Vehicle):
    load = models.IntegerField(default=0)

    def save(self, **kwargs):
        announced.append(("truck", self.status))
        super().save(**kwargs)


class Safe(Item, SafeDeleteModel):
    """Its queryset's delete() saves each row."""


class Removable(Item, SoftDeletableModel):
    """Its queryset's delete() is an update()."""
