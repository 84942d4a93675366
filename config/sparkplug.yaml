# Machines behind Sparkplug B edge nodes. Each device is a stream, called group/node/device.
#   streamhmm simulate config/sparkplug.yaml
state_dir: state/sparkplug
pipelines:
  machine:
    model: models/machine.yaml
    every: 10s                        # a node reports only changes, so the steps follow a clock
    inputs:
      - preset: sparkplug
        device: plant/#               # the group `plant`; omit it to read every group
        fields:
          current: Motor/Amps         # a metric's name
          vibration: Motor/Vibration
          alarms: null                # these devices have no such metric
    alerts:
      fault: {state: fault, above: 0.8, clear_below: 0.4}
