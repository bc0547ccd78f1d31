# Run by `make test-alerts`.
rule_files: [alerts.yaml, key-age.yaml]
evaluation_interval: 1m
tests:
  - name: a failure fires until a later migration succeeds
    interval: 1m
    input_series:
      - series: svm_migration_failed{resource="secrets",pod="a"}
        values: 0 0 1 1 0 0
    alert_rule_test:
      - {alertname: SVMMigrationFailed, eval_time: 1m, exp_alerts: []}
      - alertname: SVMMigrationFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, resource: secrets}
            exp_annotations:
              summary: A storage migration failed.
              description: The latest migration of secrets failed. Keep the old version or key until one succeeds.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmmigrationfailed
      - {alertname: SVMMigrationFailed, eval_time: 4m, exp_alerts: []}

  - name: only a migration that should be advancing is stuck
    interval: 1m
    input_series:
      - series: svm_migration_last_progress_timestamp_seconds{group="apps",resource="deployments"}
        values: 0x30
      - series: svm_migration_last_progress_timestamp_seconds{resource="advancing"}
        values: 0+60x30
      - series: svm_migration_last_progress_timestamp_seconds{resource="finished"}
        values: 0x5 stale
      - series: svm_migration_last_progress_timestamp_seconds{resource="disputed"}
        values: 0x30
      - series: svm_migration_waiting{resource="disputed",reason="ServersDisagree"}
        values: 1x30
    alert_rule_test:
      - {alertname: SVMMigrationStuck, eval_time: 20m, exp_alerts: []}
      - alertname: SVMMigrationStuck
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, group: apps, resource: deployments}
            exp_annotations:
              summary: A storage migration is not advancing.
              description: The migration of deployments.apps has made no progress for 21m 0s.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmmigrationstuck

  - name: a disagreement outlasts a rolling restart and a change of leader
    interval: 1m
    input_series:
      - series: svm_migration_waiting{resource="secrets",reason="ServersDisagree",pod="a"}
        values: 1x7 stale
      - series: svm_migration_waiting{resource="secrets",reason="ServersDisagree",pod="b"}
        values: _x8 1x20
      - series: svm_migration_waiting{resource="configmaps",reason="Settling"}
        values: 1x30
    alert_rule_test:
      - {alertname: SVMAPIServersDisagree, eval_time: 14m, exp_alerts: []}
      - alertname: SVMAPIServersDisagree
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, resource: secrets}
            exp_annotations:
              summary: The API servers do not all write the expected version or key.
              description: The migration of secrets is waiting for every API server to write the same version and key.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmapiserversdisagree

  - name: a standby alone is no leader, and neither is nothing
    interval: 1m
    input_series:
      - series: svm_leader{pod="a"}
        values: 1x14 stale
      - series: svm_leader{pod="b"}
        values: 0x26 stale
    alert_rule_test:
      - {alertname: SVMNoLeader, eval_time: 24m, exp_alerts: []}
      - alertname: SVMNoLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No svm-controller replica is the leader.
              description: No replica reports that it leads, so migrations are not running or not being scraped.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmnoleader
      - alertname: SVMNoLeader
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No svm-controller replica is the leader.
              description: No replica reports that it leads, so migrations are not running or not being scraped.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmnoleader

  - name: an old stored version is left for hours
    interval: 1m
    input_series:
      - series: svm_crd_stale_stored_versions{crd="widgets.example.com"}
        values: 1x400
      - series: svm_crd_stale_stored_versions{crd="gadgets.example.com"}
        values: 1x60 0x340
    alert_rule_test:
      - {alertname: SVMStaleStoredVersions, eval_time: 359m, exp_alerts: []}
      - alertname: SVMStaleStoredVersions
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: info, crd: widgets.example.com}
            exp_annotations:
              summary: A CRD may have objects stored in an old version.
              description: widgets.example.com lists an old version in status.storedVersions. An upgrade that removes that version will be refused.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmstalestoredversions

  - name: stale objects fire once, and a CRD's versions have their own alert
    interval: 1m
    input_series:
      - series: svm_storage_state{resource="secrets",of="key",state="Stale"}
        values: 1x400
      - series: svm_storage_state{resource="configmaps",of="key",state="Unknown"}
        values: 1x400
      - series: svm_storage_state{group="example.com",resource="widgets",of="version",state="Stale"}
        values: 1x400
      - series: svm_crd_stale_stored_versions{crd="widgets.example.com"}
        values: 1x400
    alert_rule_test:
      - {alertname: SVMStaleObjects, eval_time: 359m, exp_alerts: []}
      - alertname: SVMStaleObjects
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: info, resource: secrets, of: key}
            exp_annotations:
              summary: Objects are stored under an old key, or in an old version.
              description: Some secrets still need an old key. Keep it until they are migrated.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmstaleobjects

  - name: a rollout may take a while, but not an hour
    interval: 1m
    input_series:
      - series: svm_apiservers_agree{pod="a"}
        values: 0x30 1 0x70
    alert_rule_test:
      - {alertname: SVMAPIServersDiffer, eval_time: 90m, exp_alerts: []}
      - alertname: SVMAPIServersDiffer
        eval_time: 92m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The API servers have different keys or releases.
              description: For an hour the API servers have differed, so one may be unable to read what another writes.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmapiserversdiffer

  - name: references that the next scans mend raise nothing
    interval: 1m
    input_series:
      - series: svm_crd_dangling_references{crd="widgets.example.com",pod="a"}
        values: 3x130
      - series: svm_crd_dangling_references{crd="mended.example.com",pod="a"}
        values: 1x7 stale
      - series: svm_references_scan_complete{pod="a"}
        values: 1 0x130
    alert_rule_test:
      - {alertname: SVMDanglingReferences, eval_time: 14m, exp_alerts: []}
      - alertname: SVMDanglingReferences
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, crd: widgets.example.com}
            exp_annotations:
              summary: Something still names a version that a CRD no longer serves.
              description: >-
                Children, Helm records or admission rules name an old version of widgets.example.com, and could not be mended.
                Run: kubectl svm repair widgets.example.com
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmdanglingreferences
      - {alertname: SVMReferencesNotSeen, eval_time: 120m, exp_alerts: []}
      - alertname: SVMReferencesNotSeen
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: references-controller cannot read every resource.
              description: "What names an old version of a CRD may go unnoticed. Run: kubectl svm status"
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmreferencesnotseen
  - name: a key's age counts from the first resource that it wrote
    interval: 1m
    input_series:
      - series: svm_write_key_since_timestamp_seconds{resource="secrets",key="aescbc:old"}
        values: -7775940x10
      - series: svm_write_key_since_timestamp_seconds{resource="configmaps",key="aescbc:old"}
        values: 0x10
      - series: svm_write_key_since_timestamp_seconds{resource="pods",key="aescbc:new"}
        values: 0x10
    alert_rule_test:
      - {alertname: SVMWriteKeyTooOld, eval_time: 1m, exp_alerts: []}
      - alertname: SVMWriteKeyTooOld
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, key: "aescbc:old"}
            exp_annotations:
              summary: An encryption key is due for rotation.
              description: The API servers have written with aescbc:old for at least 90 days. Rotate it with kubectl svm rotate.
              runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmwritekeytooold
