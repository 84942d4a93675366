# promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: an alert outlasts a gap in the scrapes, and resolves when the daemon says so
    interval: 1m
    input_series:
      - {series: 'up{job="streamhmm"}', values: 1 1 1 0x9 1 1}
      - series: streamhmm_alert_firing{job="streamhmm", stream="saw", alert="fault"}
        values: 0 1 1 stale _x9 1 0
      - series: streamhmm_alert_firing{job="streamhmm", stream="past_cap", alert="fault"}
        values: 1 stale
    alert_rule_test:
      - eval_time: 2m
        alertname: StreamhmmAlert
        exp_alerts: &saw
          - exp_labels: {job: streamhmm, stream: saw, alert: fault, severity: critical}
            exp_annotations: {summary: fault on saw}
      - {eval_time: 12m, alertname: StreamhmmAlert, exp_alerts: *saw}
      - {eval_time: 13m, alertname: StreamhmmAlert, exp_alerts: *saw}
      - {eval_time: 14m, alertname: StreamhmmAlert}
      - {eval_time: 3m, alertname: StreamhmmDown}
      - eval_time: 4m
        alertname: StreamhmmDown
        exp_alerts:
          - exp_labels: {job: streamhmm, severity: critical}
            exp_annotations: {summary: The daemon cannot be scraped}

  - name: a threshold or a misfit must last
    interval: 1m
    input_series:
      - series: streamhmm_forecast_probability{stream="saw", state="fault", horizon="10"}
        values: 0.9 0.1 0.9x5
      - {series: 'streamhmm_misfit{stream="saw"}', values: 0 1x15}
    alert_rule_test:
      - {eval_time: 3m, alertname: StreamhmmFaultForecast}
      - eval_time: 4m
        alertname: StreamhmmFaultForecast
        exp_alerts:
          - exp_labels: {stream: saw, state: fault, horizon: "10", severity: warning}
            exp_annotations: {summary: saw is likely to be in a fault}
      - {eval_time: 10m, alertname: StreamhmmModelMisfit}
      - eval_time: 11m
        alertname: StreamhmmModelMisfit
        exp_alerts:
          - exp_labels: {stream: saw, severity: warning}
            exp_annotations: {summary: The model no longer fits saw}

  - name: silence shows, past the cap too
    interval: 1m
    input_series:
      - {series: 'streamhmm_stale{pipeline="m", stream="saw"}', values: 0 1 1}
      - {series: 'streamhmm_streams_stale{pipeline="m"}', values: 0 1 4}
    alert_rule_test:
      - {eval_time: 0m, alertname: StreamhmmStreamStale}
      - eval_time: 1m
        alertname: StreamhmmStreamStale
        exp_alerts:
          - exp_labels: {pipeline: m, stream: saw, severity: warning}
            exp_annotations: {summary: saw is stale}
      - {eval_time: 1m, alertname: StreamhmmUnexportedStreamsStale}
      - eval_time: 2m
        alertname: StreamhmmUnexportedStreamsStale
        exp_alerts:
          - exp_labels: {pipeline: m, severity: warning}
            exp_annotations: {summary: 3 streams past http.max_series are stale}

  - name: a lost session, a refused result and skipped sequence numbers
    interval: 1m
    input_series:
      - {series: 'streamhmm_sessions_lost_total{instance="a"}', values: 0 0 1}
      - {series: 'streamhmm_results_refused_total{instance="b"}', values: 0 0 1}
      - {series: 'streamhmm_sequence_missed_total{instance="c",pipeline="m"}', values: 0 0 4}
    alert_rule_test:
      - {eval_time: 1m, alertname: StreamhmmDataLoss}
      - eval_time: 2m
        alertname: StreamhmmDataLoss
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: &loss {summary: The broker has lost readings or refused results}
          - {exp_labels: {severity: warning, instance: b}, exp_annotations: *loss}
          - {exp_labels: {severity: warning, instance: c}, exp_annotations: *loss}

  - name: a lost broker and a full disk
    interval: 1m
    input_series:
      - {series: streamhmm_broker_connected, values: 1 0 1 0 0}
      - {series: streamhmm_disk_errors_total, values: 0 0 0 0 9}
    alert_rule_test:
      - {eval_time: 1m, alertname: StreamhmmBrokerLost}
      - eval_time: 4m
        alertname: StreamhmmBrokerLost
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The daemon has lost its broker}
      - {eval_time: 3m, alertname: StreamhmmDiskErrors}
      - eval_time: 4m
        alertname: StreamhmmDiskErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The daemon cannot write to its state directory}

  - name: rejections count beside the readings, and a burst is no backlog
    interval: 1m
    input_series:
      - {series: 'streamhmm_readings_total{pipeline="m"}', values: 0+1000x20}
      - {series: 'streamhmm_rejected_total{pipeline="m", reason="bad_value"}', values: 0+1x20}
      - {series: 'streamhmm_rejected_total{pipeline="m", reason="malformed"}', values: 0+50x20}
      - {series: 'streamhmm_queue_depth{queue="input"}', values: 1500x20}
      - {series: 'streamhmm_queue_depth{queue="output"}', values: 0x13 2000 0x6}
    alert_rule_test:
      - eval_time: 20m
        alertname: StreamhmmRejections
        exp_alerts:
          - exp_labels: {pipeline: m, reason: malformed, severity: warning}
            exp_annotations: {summary: "m rejects messages: malformed"}
      - eval_time: 19m
        alertname: StreamhmmBacklog
        exp_alerts:
          - exp_labels: {queue: input, severity: warning}
            exp_annotations: {summary: The input queue is not draining}
