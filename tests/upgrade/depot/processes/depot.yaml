processes:
  - name: Plain
    record: Parcel
    steps:
      - { name: pack, kind: serviceTask, args: { delegate: work, retry: { count: 1, every: PT0.01S } } }
      - { name: done, kind: serviceTask, args: { setField: status, value: checked } }

  - name: Hopeless
    record: Parcel
    steps:
      - { name: pack, kind: serviceTask, args: { delegate: always_fail, retry: { count: 2, every: PT0.01S } } }

  - name: Routed
    record: Parcel
    steps:
      - { name: pack, kind: serviceTask, args: { delegate: work, onError: giveUp, next: end } }
      - { name: giveUp, kind: serviceTask, args: { set: { note: "{error}", code: "{errorCode}" } } }

  - name: Guarded
    record: Parcel
    steps:
      - { name: book, kind: serviceTask, args: { delegate: work, breaker: carrier, retry: { count: 1, every: PT0.01S } } }

  - name: External
    record: Parcel
    vars: [{ name: receipt }]
    steps:
      - { name: ship, kind: serviceTask, args: { topic: shipping, produces: [receipt] } }

  - name: Approval
    record: Parcel
    steps:
      - { name: review, kind: userTask, args: { assignee: clerks, form: Review } }
      - { name: verdict, kind: decision, args: { if: action == approve, then: pay, else: end } }
      - { name: pay, kind: wait, args: { onCreate: Payment, via: parcel } }
      - { name: again, kind: decision, args: { if: action == approve, then: pack, else: end } }
      - { name: pack, kind: serviceTask, args: { delegate: work } }

  - name: Reminded
    record: Parcel
    steps:
      - { name: review, kind: userTask, args: { assignee: clerks, timeout: { after: PT0.01S, then: remind }, next: end } }
      - { name: remind, kind: serviceTask, args: { delegate: work } }
      - { name: pay, kind: wait, args: { onCreate: Payment, via: parcel, next: review } }

  - name: NightShift
    record: Parcel
    steps:
      - { name: review, kind: userTask, args: { assignee: night, timeout: { after: P1D, then: end } } }

  - name: Nested
    record: Parcel
    steps:
      - { name: outer, kind: parallel, args: { branches: [label, inner, weigh], next: close } }
      - { name: label, kind: serviceTask, args: { delegate: work } }
      - { name: weigh, kind: serviceTask, args: { delegate: work } }
      - { name: inner, kind: parallel, args: { branches: [pay, pack], next: seal } }
      - { name: pay, kind: wait, args: { onCreate: Payment, via: parcel } }
      - { name: pack, kind: serviceTask, args: { delegate: work } }
      - { name: seal, kind: serviceTask, args: { delegate: work } }
      - { name: close, kind: serviceTask, args: { delegate: work } }

  - name: Prepaid
    record: Parcel
    steps:
      - { name: pack, kind: serviceTask, args: { delegate: work } }
      - { name: pay, kind: wait, args: { onCreate: Payment, via: parcel } }

  - name: Locker
    record: Parcel
    vars: [{ name: pin, clearAfter: open }, { name: size }]
    steps:
      - { name: lock, kind: serviceTask, args: { delegate: make_pin, produces: [pin, size] } }
      - { name: pay, kind: wait, args: { onCreate: Payment, via: parcel } }
      - { name: open, kind: serviceTask, args: { delegate: work, uses: [pin, size], onError: end } }
      - { name: close, kind: serviceTask, args: { delegate: work } }

  - name: Undone
    record: Parcel
    abortOn: { status: [void], then: tidy }
    steps:
      - { name: reserve, kind: serviceTask, args: { delegate: work, undo: work } }
      - { name: charge, kind: serviceTask, args: { delegate: work, undo: work } }
      - { name: label, kind: serviceTask, args: { delegate: work, undo: work } }
      - { name: pay, kind: wait, args: { onCreate: Payment, via: parcel } }
      - { name: ship, kind: serviceTask, args: { delegate: always_fail, onError: rollBack, next: end } }
      - { name: rollBack, kind: serviceTask, args: { compensate: true, next: end } }
      - { name: tidy, kind: serviceTask, args: { compensate: true } }

  - name: Announced
    record: Parcel
    steps:
      - name: tell
        kind: serviceTask
        args: { notify: { forEach: Contact, to: email, subject: "{record.name}", body: Hello, outcome: delivery } }

  - name: Timed
    record: Parcel
    steps:
      - { name: rest, kind: wait, args: { after: PT20S } }

  - name: Dated
    record: Parcel
    steps:
      - { name: store, kind: wait, args: { until: due } }

  - name: Deleted
    trigger: { onDelete: Parcel }
    steps:
      - { name: forget, kind: serviceTask, args: { delegate: work } }

  - name: Triggered
    trigger: { onUpdate: Parcel, when: "note == 'trigger'" }
    steps:
      - { name: pack, kind: serviceTask, args: { delegate: work } }

  - name: Revised
    record: Parcel
    steps:
      - { name: pay, kind: wait, args: { onCreate: Payment, via: parcel } }

forms:
  - { name: Review, forEntity: Parcel, fields: [name], editable: [note], actions: [approve, reject] }
