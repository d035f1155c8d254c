from oscar.core.loading import get_model

import flows
from tests.neighbours.yard import models

Order = get_model("order", "Order")
TRANSITIONS = {"open": models.Machine.open, "closed": models.Machine.close}

flows.register(Order, status="status", set_status=Order.set_status)
flows.register(models.Machine, status="status", set_status=lambda machine, status: TRANSITIONS[status](machine))
for model in (models.Chronicled, models.Audited, models.Tracked, models.Hooked, models.Defaulted, models.Vehicle):
    flows.register(model, status="status")
flows.register(models.Safe, deleted="deleted")
flows.register(models.Removable, deleted="is_removed")
