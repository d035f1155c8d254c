from django.core.exceptions import ValidationError

import flows
from project.purchasing.documents import order_pdf
from project.purchasing.models import PurchaseOrder

flows.register(
    PurchaseOrder,
    status="status",
    lifecycle={"in_review": ["approved", "rejected"], "approved": ["ordered"]},
    document=order_pdf,
)


@flows.gate(PurchaseOrder, status="approved")
def needs_a_cost_centre(order: PurchaseOrder) -> None:
    # The person who pressed Approve reads this, and their task stays open.
    if not order.cost_centre:
        raise ValidationError("An order needs a cost centre before it is approved.")
