pipelines:
  machines:
    model: fitted_model.yaml
    inputs:
      - topic: machines/{stream}
    every: 10s
