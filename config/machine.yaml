# Machines with a fault state.
#   mosquitto_pub -q 1 -t plant/lathe4/drive -m '{"n": 1, "current": 9.4, "vibration": 3.5}'
state_dir: state/machine
pipelines:
  machine:
    model: models/machine.yaml
    inputs:
      - topic: plant/{stream}/drive
        sequence: n                   # the device's counter exposes retries and gaps
    forecast: [1, 10]
    forget_after: 30d                 # delete a machine that has been removed
    max_streams: 1000
    stale_after: 5m
    alerts:
      fault: {state: fault, above: 0.8, clear_below: 0.4}
      fault_soon: {state: fault, within: 10, above: 0.3, clear_below: 0.1}   # in the next 10 steps
