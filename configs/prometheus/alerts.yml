# Each alert fires once for a run or one of its tables, however many ranks it has.
groups:
  - name: shoal
    rules:
      - alert: ShoalStalled
        expr: |
          sum by (job, run) (increase(shoal_steps_total[5m])) == 0
          and on (job, run) min_over_time(shoal_phase{rank="0", phase="training"}[5m]) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has finished no step for 5 minutes."

      - alert: ShoalRankNotScraped
        expr: |
          count by (job, run) (shoal_build_info) < max by (job, run) (shoal_ranks)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some ranks of {{ $labels.run }} are not scraped, so its sums are too low."

      - alert: ShoalStepsSkipped
        expr: |
          sum by (job, run) (increase(shoal_skipped_steps_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The loss of {{ $labels.run }} was not finite. Lower the learning rates."

      - alert: ShoalRowsSkipped
        expr: |
          sum by (job, run) (rate(shoal_skipped_rows_total[10m]))
          / sum by (job, run) (rate(shoal_samples_total[10m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} skips more than 1% of its rows as bad."

      - alert: ShoalAucFalling
        expr: |
          max by (job, run) (shoal_eval_best_auc - shoal_eval_auc) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The AUC of {{ $labels.run }} is more than 0.01 below its best."

      - alert: ShoalCheckpointOld
        expr: |
          time() - max by (job, run) (shoal_checkpoint_timestamp_seconds) > 7200
          and time() - max by (job, run) (shoal_start_timestamp_seconds) > 7200
          or time() - max by (job, run) (
            shoal_start_timestamp_seconds unless shoal_checkpoint_timestamp_seconds
          ) > 7200
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has saved nothing for 2 hours. See checkpoint.every_minutes."

      - alert: ShoalInputBound
        expr: |
          sum by (job, run) (rate(shoal_input_wait_seconds_total[5m]))
          / sum by (job, run) (rate(shoal_phase_seconds_total{phase="training"}[5m])) > 0.25
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.run }} waits for input. Use shoal convert, or more cores."

      - alert: ShoalCacheBound
        expr: |
          max by (job, run) (
            rate(shoal_cache_wait_seconds_total[5m])
            / ignoring (phase) rate(shoal_phase_seconds_total{phase="training"}[5m])
          ) > 0.25
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.run }} waits for rows from host memory. Raise cache_fraction."

      - alert: ShoalTableTooSmall
        expr: |
          sum by (job, run, table) (rate(shoal_keys_refused_total[10m])) > 0
          or sum by (job, run, table) (rate(shoal_keys_returned_total[10m]))
          > 0.02 * sum by (job, run, table) (rate(shoal_keys_evicted_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Table {{ $labels.table }} of {{ $labels.run }} loses ids that are in demand. Raise rows or min_count."
