# What `streamhmm demo` runs: three pipelines in one daemon.
state_dir: state/demo
pipelines:
  room:
    model: models/room.yaml
    inputs: [{topic: "sensors/{stream}/air"}]
    forecast: [1, 10]
  machine:
    model: models/machine.yaml
    inputs: [{topic: "plant/{stream}/drive"}]
    forecast: [1, 10]
    stale_after: 30s
    alerts:
      fault: {state: fault, above: 0.8, clear_below: 0.5}
      fault_soon: {state: fault, within: 10, above: 0.3}
  casino:
    model: models/casino.yaml
    inputs: [{topic: "casino/{stream}/roll", value: roll}]
