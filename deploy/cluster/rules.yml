# Prometheus rules for a cluster, beside those in ../prometheus/rules.yml. One job is one cluster.
groups:
  - name: streamhmm-cluster
    rules:
      - alert: StreamhmmPartitionsUnowned
        expr: |
          max by (job) (streamhmm_partitions) - (
            count by (job) (count by (job, partition) (streamhmm_partition_owner))
            or 0 * max by (job) (streamhmm_partitions)
          ) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions have no worker"}

      - alert: StreamhmmPartitionInTrouble
        expr: max by (job, partition) (streamhmm_partition_trouble) == 1
        labels: {severity: critical}
        annotations: {summary: "See `streamhmm cluster status` for partition {{ $labels.partition }}"}

      - alert: StreamhmmPartitionBehind
        expr: max by (job, partition) (streamhmm_partition_lag_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Partition {{ $labels.partition }} is behind its log"}
