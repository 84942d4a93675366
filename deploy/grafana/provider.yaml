apiVersion: 1
providers:
  - {name: streamhmm, type: file, options: {path: /dashboards}}
