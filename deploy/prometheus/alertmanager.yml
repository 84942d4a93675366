route:
  receiver: webhook
  group_by: [alertname, pipeline, alert]
  group_wait: 5s
  group_interval: 30s
receivers:
  - name: webhook
    webhook_configs:
      - url: http://127.0.0.1:5001/   # replace with your own receiver
        send_resolved: true
