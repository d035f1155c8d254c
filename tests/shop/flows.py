from django.core.exceptions import ValidationError

import flows
from tests.shop.models import Account, Document, Invoice, Label, Order, Payment, Recipient, Tenant


def document(row):
    return f"{row._meta.model_name}-{row.pk}.pdf", b"%PDF " + str(row).encode(), "application/pdf"


flows.register(Invoice, status="status", owned=["failure_message", "failure_code", "delivery"], document=document)
flows.register(Order, status="stage")
flows.register(Payment, status="status")
flows.register(Recipient, owned=["delivery"], document=document)
flows.register(Document, status="status", owned=["file"])
flows.register(Label)
flows.register(Account, status="status")
flows.register(
    Tenant,
    status="status",
    lifecycle={"requested": ["provisioning", "failed"], "provisioning": ["active", "failed"]},
)


@flows.gate(Invoice, status="approved")
def needs_a_total(invoice):
    if invoice.total <= 0:
        raise ValidationError("An invoice needs a total before it is approved.")


@flows.delegate
def noop(step):
    pass
