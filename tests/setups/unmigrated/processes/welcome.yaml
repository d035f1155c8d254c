processes:
  - name: Welcome
    trigger: { onCreate: Invoice }
    steps:
      - { name: greet, kind: serviceTask, args: { delegate: noop } }
