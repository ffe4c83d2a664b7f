# For `promtool test rules`. In each test the run `bad` has the trouble, and the others come close.
rule_files: [../../../configs/prometheus/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'shoal_steps_total{run="bad"}', values: 0+100x5 500x20}
      - {series: 'shoal_phase{run="bad", rank="0", phase="training"}', values: 1x25}
      - {series: 'shoal_steps_total{run="slow"}', values: 0+1x25}
      - {series: 'shoal_phase{run="slow", rank="0", phase="training"}', values: 1x25}
      - {series: 'shoal_steps_total{run="saving"}', values: 0+100x5 500x20}
      - {series: 'shoal_phase{run="saving", rank="0", phase="training"}', values: 1x5 0x20}
    alert_rule_test:
      - {alertname: ShoalStalled, eval_time: 9m}
      - alertname: ShoalStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {run: bad, severity: critical}
            exp_annotations: {summary: bad has finished no step for 5 minutes.}

  - interval: 1m
    input_series:
      - {series: 'shoal_ranks{run="bad"}', values: 2x20}
      - {series: 'shoal_build_info{run="bad", rank="0"}', values: 1x20}
      - {series: 'shoal_build_info{run="bad", rank="1"}', values: 1x5 stale}
      - {series: 'shoal_ranks{run="ended"}', values: 1x5 stale}
      - {series: 'shoal_build_info{run="ended", rank="0"}', values: 1x5 stale}
      - {series: 'shoal_ranks{run="good"}', values: 1x20}
      - {series: 'shoal_build_info{run="good", rank="0"}', values: 1x20}
    alert_rule_test:
      - {alertname: ShoalRankNotScraped, eval_time: 9m}
      - alertname: ShoalRankNotScraped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations: {summary: "Some ranks of bad are not scraped, so its sums are too low."}

  - interval: 1m
    input_series:
      - {series: 'shoal_skipped_steps_total{run="bad"}', values: 0x5 1x20}
      - {series: 'shoal_skipped_steps_total{run="resumed"}', values: 3x5 0x20}
    alert_rule_test:
      - alertname: ShoalStepsSkipped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations: {summary: The loss of bad was not finite. Lower the learning rates.}
      - {alertname: ShoalStepsSkipped, eval_time: 20m}

  - interval: 1m
    input_series:
      - {series: 'shoal_skipped_rows_total{run="bad"}', values: 0+15x20}
      - {series: 'shoal_samples_total{run="bad", rank="0"}', values: 0+1000x20}
      - {series: 'shoal_skipped_rows_total{run="good"}', values: 0+15x20}
      - {series: 'shoal_samples_total{run="good", rank="0"}', values: 0+1000x20}
      - {series: 'shoal_samples_total{run="good", rank="1"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: ShoalRowsSkipped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations: {summary: bad skips more than 1% of its rows as bad.}

  - interval: 1m
    input_series:
      - {series: 'shoal_eval_best_auc{run="bad"}', values: 0.8x20}
      - {series: 'shoal_eval_auc{run="bad"}', values: 0.78x20}
      - {series: 'shoal_eval_best_auc{run="good"}', values: 0.8x20}
      - {series: 'shoal_eval_auc{run="good"}', values: 0.795x20}
    alert_rule_test:
      - alertname: ShoalAucFalling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations: {summary: The AUC of bad is more than 0.01 below its best.}

  - interval: 1m
    input_series:
      - {series: 'shoal_start_timestamp_seconds{run="bad"}', values: 0x200}
      - {series: 'shoal_checkpoint_timestamp_seconds{run="bad"}', values: _x10 600x190}
      - {series: 'shoal_start_timestamp_seconds{run="never"}', values: 0x200}
      - {series: 'shoal_start_timestamp_seconds{run="good"}', values: 0x200}
      - {series: 'shoal_checkpoint_timestamp_seconds{run="good"}', values: 0+60x200}
      - {series: 'shoal_start_timestamp_seconds{run="resumed"}', values: _x100 6000x100}
      - {series: 'shoal_checkpoint_timestamp_seconds{run="resumed"}', values: _x100 0x100}
    alert_rule_test:
      - {alertname: ShoalCheckpointOld, eval_time: 119m}
      - alertname: ShoalCheckpointOld
        eval_time: 140m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations:
              summary: bad has saved nothing for 2 hours. See checkpoint.every_minutes.
          - exp_labels: {run: never, severity: warning}
            exp_annotations:
              summary: never has saved nothing for 2 hours. See checkpoint.every_minutes.

  - interval: 1m
    input_series:
      - {series: 'shoal_phase_seconds_total{run="bad", rank="0", phase="training"}', values: 0+30x20}
      - {series: 'shoal_phase_seconds_total{run="bad", rank="0", phase="evaluation"}', values: 0+30x20}
      - {series: 'shoal_input_wait_seconds_total{run="bad", rank="0"}', values: 0+10x20}
      - {series: 'shoal_cache_wait_seconds_total{run="bad", rank="0"}', values: 0+10x20}
      - {series: 'shoal_phase_seconds_total{run="good", rank="0", phase="training"}', values: 0+60x20}
      - {series: 'shoal_phase_seconds_total{run="good", rank="1", phase="training"}', values: 0+60x20}
      - {series: 'shoal_input_wait_seconds_total{run="good", rank="0"}', values: 0+10x20}
      - {series: 'shoal_input_wait_seconds_total{run="good", rank="1"}', values: 0+10x20}
      - {series: 'shoal_cache_wait_seconds_total{run="good", rank="0"}', values: 0+10x20}
      - {series: 'shoal_cache_wait_seconds_total{run="good", rank="1"}', values: 0+10x20}
    alert_rule_test:
      - alertname: ShoalInputBound
        eval_time: 20m
        exp_alerts:
          - exp_labels: {run: bad, severity: info}
            exp_annotations: {summary: "bad waits for input. Use shoal convert, or more cores."}
      - alertname: ShoalCacheBound
        eval_time: 20m
        exp_alerts:
          - exp_labels: {run: bad, severity: info}
            exp_annotations: {summary: bad waits for rows from host memory. Raise cache_fraction.}

  - interval: 1m
    input_series:
      - {series: 'shoal_keys_refused_total{run="bad", rank="0", table="tiny"}', values: 0x30}
      - {series: 'shoal_keys_refused_total{run="bad", rank="1", table="tiny"}', values: 0+5x30}
      - {series: 'shoal_keys_evicted_total{run="bad", rank="0", table="user"}', values: 0+100x30}
      - {series: 'shoal_keys_returned_total{run="bad", rank="0", table="user"}', values: 0+10x30}
      - {series: 'shoal_keys_refused_total{run="bad", rank="0", table="query"}', values: 0x30}
      - {series: 'shoal_keys_evicted_total{run="bad", rank="0", table="query"}', values: 0+1000x30}
      - {series: 'shoal_keys_returned_total{run="bad", rank="0", table="query"}', values: 0+1x30}
    alert_rule_test:
      - alertname: ShoalTableTooSmall
        eval_time: 30m
        exp_alerts:
          - exp_labels: {run: bad, table: tiny, severity: warning}
            exp_annotations:
              summary: Table tiny of bad loses ids that are in demand. Raise rows or min_count.
          - exp_labels: {run: bad, table: user, severity: warning}
            exp_annotations:
              summary: Table user of bad loses ids that are in demand. Raise rows or min_count.
