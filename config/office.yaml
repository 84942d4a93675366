# One room from three devices with unrelated names.
#   mosquitto_pub -t zigbee2mqtt/pir_3 -m '{"occupancy": true, "battery": 71}'
state_dir: state/office
pipelines:
  room:
    model: models/office.yaml
    every: 30s                        # step on the latest values, whether or not anything arrives
    inputs:
      - preset: zigbee2mqtt
        device: pir_3
        stream: office
        fields: {motion: occupancy}
        immediate: true               # the lights do not wait for the next tick
      - preset: zigbee2mqtt
        device: hall/door
        stream: office
        fields:
          door: {path: contact, map: {true: closed, false: open}}
      - preset: esphome
        device: air-monitor
        entity: sensor/co2
        stream: office
        value: co2
        fields:
          co2: {min: 300, max: 10000} # it reports 0 while it warms up
        max_age: 10m
    forecast: [10m]
    stale_after: 25h                  # battery devices report about once a day when nothing moves
    alerts:
      busy: {state: occupied, above: 0.8, clear_below: 0.3}
