# The configuration of every deployment in this directory. Each sets the broker, the state directory and
# the address to listen on through STREAMHMM_ variables.
pipelines:
  machine:
    model: machine.yaml
    inputs:
      - topic: plant/{stream}/drive   # {"current": 9.4, "vibration": 3.5}
    forecast: [1, 10]
    stale_after: 1m
    forget_after: 30d
    alerts:
      fault: {state: fault, above: 0.8, clear_below: 0.5, for: 2s}
      fault_soon: {state: fault, within: 60, above: 0.3, clear_below: 0.1, for: 10s}
