# A Prometheus rule file that is off unless you load it. Change the 90 days to your own limit.
groups:
  - name: svm-controller-key-age
    rules:
      - alert: SVMWriteKeyTooOld
        expr: (time() - min by (key) (svm_write_key_since_timestamp_seconds)) / 86400 > 90
        labels: {severity: info}
        annotations:
          summary: An encryption key is due for rotation.
          description: >-
            The API servers have written with {{ $labels.key }} for at least {{ $value | printf "%.0f" }} days.
            Rotate it with kubectl svm rotate.
          runbook_url: https://github.com/svm-controller/svm-controller/blob/main/docs/fix/alerts.md#svmwritekeytooold
