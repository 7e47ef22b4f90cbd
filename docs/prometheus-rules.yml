groups:
  - name: asktwice
    rules:
      - alert: VectorRecallDropped
        expr: asktwice_verdict{command="check", verdict=~"critical|warning"} == 1
        labels:
          severity: "{{ $labels.verdict }}"
        annotations:
          summary: "Recall of {{ $labels.index }} has dropped. Run asktwice check for the cause."
      - alert: VectorRecallUnknown
        expr: asktwice_exit_code{command="check"} == 3
        labels:
          severity: warning
        annotations:
          summary: "asktwice cannot vouch for the recall of {{ $labels.target }}."
      - alert: VectorRecallUndelivered
        expr: asktwice_exit_code{command="check"} == 2
        labels:
          severity: warning
        annotations:
          summary: "asktwice could not deliver a notification about {{ $labels.target }}."
      # A check that cannot run leaves the last file in place, so its timestamp goes stale. 26 hours suits a daily run.
      - alert: VectorRecallUnchecked
        expr: >
          time() - asktwice_last_run_timestamp_seconds{command="check"} > 26 * 3600
          or absent(asktwice_last_run_timestamp_seconds{command="check"})
        labels:
          severity: warning
        annotations:
          summary: "asktwice check has stopped running."
