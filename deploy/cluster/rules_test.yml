rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'streamhmm_partitions{job="j"}', values: 2x20}
      - {series: 'streamhmm_partition_owner{job="j", partition="0", worker="a"}', values: 1x10 stale}
      - {series: 'streamhmm_partition_owner{job="j", partition="1", worker="b"}', values: 1x10 stale}
      - {series: 'streamhmm_partition_trouble{job="j", partition="0"}', values: 0x5 1x15}
      - {series: 'streamhmm_partition_lag_seconds{job="j", partition="1"}', values: 0x5 60x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: StreamhmmPartitionsUnowned}
      - {eval_time: 5m, alertname: StreamhmmPartitionInTrouble}
      - {eval_time: 5m, alertname: StreamhmmPartitionBehind}
      - eval_time: 15m
        alertname: StreamhmmPartitionsUnowned
        exp_alerts:
          - exp_labels: {job: j, severity: critical}
            exp_annotations: {summary: 2 partitions have no worker}
      - eval_time: 15m
        alertname: StreamhmmPartitionInTrouble
        exp_alerts:
          - exp_labels: {job: j, partition: "0", severity: critical}
            exp_annotations: {summary: See `streamhmm cluster status` for partition 0}
      - eval_time: 15m
        alertname: StreamhmmPartitionBehind
        exp_alerts:
          - exp_labels: {job: j, partition: "1", severity: warning}
            exp_annotations: {summary: Partition 1 is behind its log}
