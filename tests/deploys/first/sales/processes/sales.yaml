processes:
  - name: Fulfil
    trigger: { onUpdate: Order, when: "total > 0" }
    steps:
      - { name: charge, kind: serviceTask, args: { delegate: book } }
      - { name: paid, kind: wait, args: { onCreate: Payment, via: order } }
      - { name: worth, kind: decision, args: { if: "total > 0", then: ship, else: end } }
      - { name: ship, kind: serviceTask, args: { delegate: book } }
  - name: Archive
    trigger: { onDelete: Order }
    steps:
      - { name: rest, kind: wait, args: { after: PT1H } }
      - { name: large, kind: decision, args: { if: "total == 10", then: file, else: end } }
      - { name: file, kind: serviceTask, args: { delegate: book } }
  - name: Support
    trigger: { onCreate: Ticket }
    steps:
      - { name: queue, kind: wait, args: { after: PT1S } }
      - { name: answer, kind: serviceTask, args: { delegate: book, onError: end } }
  - name: Post
    trigger: { onCreate: Parcel }
    steps:
      - { name: pack, kind: wait, args: { after: PT1S } }
      - { name: send, kind: serviceTask, args: { delegate: book } }
