# Room occupancy from one JSON message per room.
#   mosquitto_pub -t sensors/kitchen/air -m '{"env": {"co2": 840}, "motion": true, "noise": 47}'
broker:
  url: mqtt://127.0.0.1:1883
http:
  listen: 127.0.0.1:9877              # /metrics, /healthz, /readyz
state_dir: state/room
pipelines:
  room:
    model: models/room.yaml
    inputs:
      - topic: sensors/{stream}/air
        fields: {co2: env.co2}        # `motion` and `noise` are found by their own names
    forecast: [1, 10]                 # steps ahead
    lag: 5                            # also publish the smoothed posterior of 5 steps ago
    window: 32                        # and the last 32 states of the most probable path
