import flows

from . import models

for model in (models.Order, models.Payment, models.Ticket, models.Parcel):
    flows.register(model)


@flows.delegate
def book(step):
    models.Entry.objects.create(step=step.name, key=step.record.pk)
