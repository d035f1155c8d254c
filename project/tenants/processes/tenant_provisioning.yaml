processes:
  - name: TenantProvisioning
    description: Sets a tenant up at the hosting provider. It waits out an outage, and undoes a set-up that cannot finish.
    trigger: { onCreate: Tenant }
    steps:
      - { name: begin, kind: serviceTask, args: { setField: status, value: provisioning } }
      - name: createDatabase
        kind: serviceTask
        args:
          delegate: create_database
          undo: drop_database
          breaker: hosting
          retry: { count: 5, every: PT0.5S, backoff: 2, maxEvery: PT4S, jitter: 0.2 }
          onError: recordFailure
      - name: addDnsRecord
        kind: serviceTask
        args:
          delegate: add_dns_record
          undo: remove_dns_record
          breaker: hosting
          retry: { count: 5, every: PT0.5S, backoff: 2, maxEvery: PT4S, jitter: 0.2 }
          onError: recordFailure
      - name: issueCertificate
        kind: serviceTask
        args:
          delegate: issue_certificate
          breaker: hosting
          retry: { count: 5, every: PT0.5S, backoff: 2, maxEvery: PT4S, jitter: 0.2 }
          catch: { refused: recordFailure }
          onError: recordFailure
      - { name: activate, kind: serviceTask, args: { setField: status, value: active, next: end } }

      - { name: recordFailure, kind: serviceTask, args: { setField: failure_message, value: "{error}" } }
      - { name: rollBack, kind: serviceTask, args: { compensate: true } }
      - { name: markFailed, kind: serviceTask, args: { setField: status, value: failed } }
