groups:
  - name: streamhmm-streams
    rules:
      # Every alert of the daemon's configuration. While the daemon cannot be scraped, those that
      # were firing keep firing, because missing data does not show that they resolved.
      - alert: StreamhmmAlert
        expr: |
          streamhmm_alert_firing == 1
          or max without (alertname, alertstate, severity) (ALERTS{alertname="StreamhmmAlert"})
            and on (job, instance) up == 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.alert }} on {{ $labels.stream }}"}

      # A threshold kept in Prometheus instead. Change the state and the horizon to your model's.
      - alert: StreamhmmFaultForecast
        expr: streamhmm_forecast_probability{state="fault", horizon="10"} > 0.5
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.stream }} is likely to be in a fault"}

      - alert: StreamhmmStreamStale
        expr: streamhmm_stale == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.stream }} is stale"}

      - alert: StreamhmmUnexportedStreamsStale
        expr: |
          streamhmm_streams_stale - (
            sum by (job, instance, pipeline) (streamhmm_stale) or 0 * streamhmm_streams_stale
          ) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} streams past http.max_series are stale"}

      - alert: StreamhmmModelMisfit
        expr: streamhmm_misfit == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The model no longer fits {{ $labels.stream }}"}

  - name: streamhmm-daemon
    rules:
      - alert: StreamhmmDown
        expr: up{job="streamhmm"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: The daemon cannot be scraped}

      - alert: StreamhmmBrokerLost
        expr: streamhmm_broker_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: The daemon has lost its broker}

      - alert: StreamhmmDataLoss
        expr: >-
          sum without (pipeline) (increase(streamhmm_sequence_missed_total[15m])) > 0
          or increase(streamhmm_sessions_lost_total[15m]) > 0
          or increase(streamhmm_results_refused_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: The broker has lost readings or refused results}

      - alert: StreamhmmDiskErrors
        expr: increase(streamhmm_disk_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: The daemon cannot write to its state directory}

      - alert: StreamhmmRejections
        expr: |
          rate(streamhmm_rejected_total[10m])
            > ignoring (reason) group_left 0.01 * rate(streamhmm_readings_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.pipeline }} rejects messages: {{ $labels.reason }}"}

      # The broker holds most of a backlog, and delivers only its in-flight window.
      - alert: StreamhmmBacklog
        expr: avg_over_time(streamhmm_queue_depth[5m]) > 500
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.queue }} queue is not draining"}
