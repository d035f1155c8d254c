processes:
  - name: InvoiceDelivery
    description: Mails each new invoice. If the mail server keeps refusing, the invoice says why.
    trigger: { onCreate: Invoice }
    steps:
      - name: checkCustomer
        kind: serviceTask
        args:
          delegate: check_customer
          catch: { overCreditLimit: hold }
      - { name: issue, kind: serviceTask, args: { setField: status, value: issued } }
      - name: mailCustomer
        kind: serviceTask
        args:
          notify:
            to: customer.email
            subject: "Invoice {id}"
            body: "Dear {customer.name}, please pay {total} within 30 days."
          retry: { count: 3, every: PT1S }
          onError: markFailed
      - { name: markSent, kind: serviceTask, args: { setField: status, value: sent, next: end } }

      - name: markFailed
        kind: serviceTask
        args:
          set: { status: failed, failure_message: "{error}", failure_code: "{errorCode}" }
          next: end

      - name: hold
        kind: serviceTask
        args:
          set: { status: on_hold, failure_message: "{error}", failure_code: "{errorCode}" }
