import flows
from project.billing.errors import VAT_NUMBER_MISSING
from project.billing.models import Invoice

flows.register(
    Invoice,
    status="status",
    owned=["failure_message", "failure_code"],
    lifecycle={"draft": ["issued", "on_hold"], "issued": ["sent", "failed"]},
)


@flows.delegate
def check_customer(step: flows.Step[Invoice]) -> None:
    customer = step.record.customer
    if step.record.total > customer.credit_limit:
        # An answer, not a fault: the process catches it by name.
        raise flows.BusinessError("overCreditLimit", f"{customer} has a credit limit of {customer.credit_limit}.")
    if not customer.vat_number:
        # No route handles this, so the invoice stalls with an incident until someone adds the number and retries.
        raise flows.PermanentError(f"{customer} has no VAT number. Add it, then retry.", code=VAT_NUMBER_MISSING)
