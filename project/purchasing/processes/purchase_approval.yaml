processes:
  - name: PurchaseApproval
    description: Finance and Legal review an order side by side, a manager decides, and the supplier gets the PDF.
    trigger: { onCreate: PurchaseOrder }
    steps:
      - { name: reviews, kind: parallel, args: { branches: [financeReview, legalReview], next: decide } }
      - { name: financeReview, kind: userTask, args: { assignee: Finance, form: FinanceReview } }
      - { name: legalReview, kind: userTask, args: { assignee: Legal, form: LegalReview } }

      - name: decide
        kind: userTask
        args:
          assignee: Managers
          form: PurchaseDecision
          timeout: { after: PT2S, then: remind } # P2D in real life
      - { name: isApproved, kind: decision, args: { if: 'action == "approve"', then: approve, else: reject } }
      - { name: approve, kind: serviceTask, args: { setField: status, value: approved } }
      - name: mailSupplier
        kind: serviceTask
        args:
          notify:
            to: supplier_email
            subject: "Purchase order {id}"
            body: "Please supply {item}. Our order is attached."
            attach: print
          retry: { count: 3, every: PT1S }
      - { name: markOrdered, kind: serviceTask, args: { setField: status, value: ordered, next: end } }

      - { name: reject, kind: serviceTask, args: { setField: status, value: rejected, next: end } }

      - name: remind
        kind: serviceTask
        args:
          notify:
            to: "@config:PURCHASING_ADDRESS"
            subject: "Reminder: order {id} needs a decision"
            body: "{item}, for {amount}, is waiting in {inboxUrl}"

forms:
  - { name: FinanceReview, forEntity: PurchaseOrder, fields: [item, amount, cost_centre], editable: [cost_centre] }
  - { name: LegalReview, forEntity: PurchaseOrder, fields: [item, supplier_email, terms], editable: [terms] }
  - name: PurchaseDecision
    forEntity: PurchaseOrder
    fields: [item, amount, cost_centre, terms]
    editable: [cost_centre]
    actions: [approve, reject]
