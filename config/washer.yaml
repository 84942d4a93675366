# A washing machine on a Tasmota plug, set to `TelePeriod 10`.
#   mosquitto_pub -t tele/washer/SENSOR -m '{"ENERGY": {"Power": 212}}'
state_dir: state/washer
pipelines:
  laundry:
    model: models/washer.yaml
    inputs:
      - preset: tasmota
        device: washer
        fields: {power: ENERGY.Power}
    forecast: [10m]
    stale_after: 15m
    alerts:
      finished:
        state: idle
        above: 0.9
        clear_below: 0.5
        for: 3m
        after: {state: running, for: 10m}
