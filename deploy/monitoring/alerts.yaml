# A Prometheus rule file. Each alert has a runbook entry in docs/fix/alerts.md.
groups:
  - name: svm-controller
    rules:
      - alert: SVMMigrationFailed
        expr: max by (group, resource) (svm_migration_failed) > 0
        labels: {severity: warning}
        annotations:
          summary: A storage migration failed.
          description: >-
            The latest migration of {{ $labels.resource }}{{ with $labels.group }}.{{ . }}{{ end }} failed.
            Keep the old version or key until one succeeds.
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmmigrationfailed
      - alert: SVMMigrationStuck
        expr: |
          time() - max by (group, resource) (svm_migration_last_progress_timestamp_seconds) > 15 * 60
          unless on (group, resource) svm_migration_waiting{reason="ServersDisagree"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A storage migration is not advancing.
          description: >-
            The migration of {{ $labels.resource }}{{ with $labels.group }}.{{ . }}{{ end }}
            has made no progress for {{ $value | humanizeDuration }}.
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmmigrationstuck
      - alert: SVMAPIServersDisagree
        expr: max by (group, resource) (svm_migration_waiting{reason="ServersDisagree"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API servers do not all write the expected version or key.
          description: >-
            The migration of {{ $labels.resource }}{{ with $labels.group }}.{{ . }}{{ end }}
            is waiting for every API server to write the same version and key.
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmapiserversdisagree
      - alert: SVMNoLeader
        expr: absent(svm_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No svm-controller replica is the leader.
          description: No replica reports that it leads, so migrations are not running or not being scraped.
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmnoleader
      - alert: SVMStaleStoredVersions
        expr: max by (crd) (svm_crd_stale_stored_versions) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: A CRD may have objects stored in an old version.
          description: >-
            {{ $labels.crd }} lists an old version in status.storedVersions.
            An upgrade that removes that version will be refused.
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmstalestoredversions
      - alert: SVMStaleObjects
        expr: |
          max by (group, resource, of) (svm_storage_state{state="Stale"}) > 0
          unless on (group, resource, of) label_replace(label_replace(label_replace(svm_crd_stale_stored_versions,
            "resource", "$1", "crd", "([^.]*)[.].*"), "group", "$1", "crd", "[^.]*[.](.*)"), "of", "version", "", "")
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Objects are stored under an old key, or in an old version.
          description: >-
            Some {{ $labels.resource }}{{ with $labels.group }}.{{ . }}{{ end }} still need an old {{ $labels.of }}.
            Keep it until they are migrated.
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmstaleobjects
      - alert: SVMAPIServersDiffer
        expr: min(svm_apiservers_agree) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The API servers have different keys or releases.
          description: For an hour the API servers have differed, so one may be unable to read what another writes.
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmapiserversdiffer
      - alert: SVMDanglingReferences
        expr: max by (crd) (svm_crd_dangling_references) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Something still names a version that a CRD no longer serves.
          description: >-
            Children, Helm records or admission rules name an old version of {{ $labels.crd }}, and could not be mended.
            Run: kubectl svm repair {{ $labels.crd }}
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmdanglingreferences
      - alert: SVMReferencesNotSeen
        expr: min(svm_references_scan_complete) == 0
        for: 2h
        labels: {severity: info}
        annotations:
          summary: references-controller cannot read every resource.
          description: "What names an old version of a CRD may go unnoticed. Run: kubectl svm status"
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmreferencesnotseen
