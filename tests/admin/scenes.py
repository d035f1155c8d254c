"""A night at the shop, run by the real engine."""

from datetime import timedelta
from types import SimpleNamespace

from django.contrib.auth.models import Group

import flows
from flows.models import Heartbeat
from flows.models.workers import Beat
from flows.testing import advance
from tests.shop.models import Customer, Invoice, Tenant
from tests.support import publish, raises

DELIVERY = """\
processes:
  - name: InvoiceDelivery
    description: Checks each invoice, registers it with the tax office, and mails it to the customer.
    record: Invoice
    vars: [{ name: receipt }, { name: token, clearAfter: mailCustomer }]
    steps:
      - name: checkCustomer
        kind: serviceTask
        args: { delegate: check_customer, catch: { overCreditLimit: reject } }
      - name: registerTax
        kind: serviceTask
        args:
          delegate: register_tax
          produces: [receipt, token]
          retry: { count: 5, every: PT1M, backoff: 2, maxEvery: PT30M }
          onError: recordFailure
      - name: mailCustomer
        kind: serviceTask
        args:
          delegate: mail_invoice
          retry: { count: 2, every: PT5M }
      - { name: markSent, kind: serviceTask, args: { setField: status, value: sent, next: end } }

      - { name: recordFailure, kind: serviceTask, args: { setField: failureMessage, value: "{error}" } }
      - { name: markFailed, kind: serviceTask, args: { setField: status, value: failed, next: end } }
      - { name: reject, kind: serviceTask, args: { setField: status, value: rejected } }
"""
APPROVAL = """\
processes:
  - name: InvoiceApproval
    description: Finance and Legal review a large invoice side by side, and a manager decides.
    record: Invoice
    steps:
      - { name: reviews, kind: parallel, args: { branches: [financeReview, legalReview], next: decide } }
      - { name: financeReview, kind: userTask, args: { assignee: Finance } }
      - { name: legalReview, kind: userTask, args: { assignee: Legal } }
      - name: decide
        kind: userTask
        args: { assignee: Managers, form: Decision, timeout: { after: P2D, then: remind } }
      - { name: isApproved, kind: decision, args: { if: 'action == "approve"', then: approve, else: reject } }
      - { name: approve, kind: serviceTask, args: { setField: status, value: approved } }
      - { name: book, kind: serviceTask, args: { topic: ledger, next: end } }
      - { name: reject, kind: serviceTask, args: { setField: status, value: rejected, next: end } }
      - { name: remind, kind: serviceTask, args: { delegate: noop, next: decide } }
forms:
  - name: Decision
    forEntity: Invoice
    fields: [number, customer.name, urgent, total, dueDate, note]
    editable: [total, dueDate, note]
    actions: [approve, reject]
"""
PROVISIONING = """\
processes:
  - name: TenantProvisioning
    description: Sets a tenant up at the hosting provider, and undoes a set-up that cannot finish.
    record: Tenant
    steps:
      - { name: begin, kind: serviceTask, args: { setField: status, value: provisioning } }
      - name: createDatabase
        kind: serviceTask
        args:
          delegate: create_database
          undo: drop_database
          breaker: hosting
          retry: { count: 5, every: PT30S, backoff: 2, maxEvery: PT10M }
          onError: rollBack
      - name: addDnsRecord
        kind: serviceTask
        args: { delegate: add_dns_record, breaker: hosting, onError: rollBack, catch: { taken: rollBack } }
      - { name: activate, kind: serviceTask, args: { setField: status, value: active, next: end } }
      - { name: rollBack, kind: serviceTask, args: { compensate: true } }
      - { name: markFailed, kind: serviceTask, args: { setField: status, value: failed } }
"""
COMPANIES = ["Harbour Freight", "Alpine Dairy", "Northern Glass", "Meridian Print", "Copper Works"]


def open_shop(delegate):
    """Publishes the processes. What the result's `down` holds fails."""
    shop = SimpleNamespace(down=set(), mailed=[])

    def check_customer(step):
        if "vat" in shop.down:
            raise flows.PermanentError(f"Customer {step.record.customer_id} has no VAT number. Add it, then retry.")

    def register_tax(step):
        if "tax" in shop.down:
            raise TimeoutError(f"The tax office did not answer for invoice {step.record.number} within 30s")
        step.vars.update(receipt={"id": f"R-{step.record.pk}", "rate": 19}, token="hunter2-token")

    def mail_invoice(step):
        if "mail" in shop.down:
            raise ConnectionRefusedError(111, f"Connection refused while mailing {step.record.customer.email}")
        shop.mailed.append(step.record.pk)

    def create_database(step):
        if "hosting" in shop.down:
            raise ConnectionError("The hosting provider answered HTTP 503 Service Unavailable")

    for function in (check_customer, register_tax, mail_invoice, create_database):
        delegate(function.__name__, function)
    delegate("drop_database")
    delegate("add_dns_record")
    shop.groups = {name: Group.objects.create(name=name) for name in ("Finance", "Legal", "Managers")}
    for text in (DELIVERY, APPROVAL, PROVISIONING):
        flows.publish(text)
    return shop


def invoices(count, process="InvoiceDelivery", **values):
    first = Invoice.objects.count()
    customers = Customer.objects.bulk_create(
        Customer(name=COMPANIES[n % 5], email=f"accounts{n}@{COMPANIES[n % 5].split()[0].lower()}.example")
        for n in range(first, first + count)
    )
    made = Invoice.objects.bulk_create(
        Invoice(**{"number": f"INV-{2041 + n}", "customer": customer, "total": 1200 + 35 * n} | values)
        for n, customer in enumerate(customers, first)
    )
    flows.start_many(process, Invoice.objects.filter(pk__gte=made[0].pk))
    advance()
    return made


def mail_outage(shop, count):
    shop.down = {"mail"}
    made = invoices(count)
    advance(timedelta(minutes=11))
    return made


def bad_night(shop, size=1):
    """Some of every kind of trouble."""
    invoices(3 * size)
    shop.down = {"tax"}
    invoices(size)
    advance(timedelta(minutes=45))
    shop.down = {"vat"}
    invoices(2)
    mail_outage(shop, 6 * size)
    advance(timedelta(minutes=20))
    invoices(4, "InvoiceApproval")
    for group in ("Finance", "Legal", "Managers"):
        finish_tasks(group, 1 if group == "Managers" else 3)
    shop.down = {"mail", "hosting"}
    for number in range(8):
        flows.start("TenantProvisioning", Tenant.objects.create(name=f"shop{number}.example"))
    advance(timedelta(minutes=4))
    invoices(2 * size)
    advance(timedelta(minutes=1))
    Heartbeat.beat(Beat.WORKER)


def finish_tasks(group, count):
    members = Group.objects.get(name=group).user_set
    user = members.first() or members.create(username=f"{group.lower()}-lead", is_staff=True)
    for task in flows.models.UserTask.objects.inbox(user).order_by("pk")[:count]:
        flows.complete_task(task, user, "approve" if task.form else None)
    advance()


def stalled_after_abort(invoice):
    flows.gate(Invoice, status="failed")(raises(flows.PermanentError("No.")))
    head = "record: Invoice\nabortOn: {status: [void], then: tidy}"
    publish("hold wait: after: P1D, next: end", "tidy: setField: status, value: failed", head=head)
    instance = flows.start("Flow", invoice)
    advance()
    invoice.status = "void"
    invoice.save()
    advance()
    return instance
