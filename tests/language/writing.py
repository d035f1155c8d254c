"""Short ways to write definitions."""

import pytest

from flows.exceptions import DefinitionError
from flows.language import parse


def step(name, args="", kind="serviceTask"):
    return f"{{ name: {name}, kind: {kind}, args: {{ {args} }} }}"


def definition(*steps, head="trigger: { onCreate: Invoice }", forms=""):
    lines = ["processes:", "  - name: P", *(f"    {line}" for line in head.splitlines()), "    steps:"]
    lines += [f"      - {text}" for text in steps or [step("a", "delegate: noop")]]
    return "\n".join(lines) + (f"\nforms: [{forms}]\n" if forms else "\n")


def process(*steps, **keys):
    [found] = parse(definition(*steps, **keys))
    return found


def problems(text):
    with pytest.raises(DefinitionError) as refusal:
        parse(text)
    return refusal.value.problems


def only_problem(text):
    found = problems(text)
    assert len(found) == 1, found
    return found[0]


EVERYTHING = """\
name: shop
processes:
  # Sends the invoice.
  - name: Delivery
    description: Für Zürich
    trigger:
      onCreate: Invoice
      when: ["total > 0", "Status == DRAFT"]
      businessKey: number
      businessKeyStrategy: timestamp
    abortOn: { status: [VOID], then: cleanup }
    whenDeleted: refuse
    vars: [{ name: token, clearAfter: book }, { name: score }]
    steps:
      - { name: issue, kind: serviceTask, args: { setField: status, value: issued } }
      - name: book
        kind: serviceTask
        args: { delegate: noop, produces: [token], fields: { rate: 1.5 }, undo: noop, catch: { No: end, 20001: undo } }
      - name: send
        kind: serviceTask
        args:
          notify:
            to: [customer.email, "a@shop.example; b@shop.example", "@config:BILLING_ADDRESS"]
            subject: Invoice {number}
            body: "Dear {customer}, {{{vars.score}}} {recordUrl}"
            attach: print
            outcome: delivery
          retry: { count: 3, every: PT30S, backoff: 2, maxEvery: PT5M, jitter: 0.1 }
          timeLimit: PT0.5S
          breaker: mail
          onError: explain
      - { name: sent, kind: serviceTask, args: { set: { status: sent, sentAt: "{now}" }, next: end } }
      - { name: explain, kind: serviceTask, args: { setField: failureMessage, value: "{error}" } }
      - { name: undo, kind: serviceTask, args: { compensate: true, next: end } }
      - { name: cleanup, kind: script, args: { setRelationField: order.stage, value: Gone } }

  # Has it reviewed.
  - name: Approval
    record: shop.Invoice
    steps:
      - { name: fork, kind: parallel, args: { branches: [review, paid], next: tell } }
      - name: review
        kind: userTask
        args:
          assignee: { path: customer.manager, fallback: managers }
          form: Review
          timeout: { after: P1D, then: noop }
          expire: { until: dueDate, then: join }
          next: approved
      - { name: approved, kind: decision, args: { if: "action == 'approve'", then: export } }
      - { name: export, kind: serviceTask, args: { topic: export } }
      - { name: noop, kind: serviceTask }
      - name: paid
        kind: wait
        args: { onCreate: Payment, via: invoice, when: amount > 1.5, expire: { after: P1M, then: join } }
      - name: tell
        kind: serviceTask
        args:
          notify: { forEach: Recipient, to: email, subject: "{record.number}", body: Hi, attach: [print, recordPrint] }
      - { name: due, kind: wait, args: { until: dueDate } }
      - { name: sign, kind: userTask, args: { assignee: directors, clearField: note } }
      - { name: end, kind: end }
forms:
  - { name: Review, forEntity: Invoice, fields: [number, customer.name], editable: [note], actions: [approve, reject] }
"""
