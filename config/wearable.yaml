# A wrist band that uploads 50 Hz accelerometer samples in batches, perhaps long after the fact.
#   mosquitto_pub -t band/left/imu -m '{"t0": 1773042072250, "xyz": [[0, 0.1, 9.8], [0.2, 0, 9.7]]}'
state_dir: state/wearable
pipelines:
  activity:
    model: models/wearable.yaml
    inputs:
      - topic: band/{stream}/imu
        samples: xyz
        fields: {x: "[0]", y: "[1]", z: "[2]"}
        time: t0                      # of the first sample
        sample_rate: 50
    every: 2s
    clock: device                     # an hour uploaded late gives an hour of steps
    derived:
      force: {magnitude: [x, y, z]}
      shake: {sd: force}              # over each tick's 100 samples
      vigour: {log: shake, plus: 0.01}
    forecast: [10s]
    stale_after: 6h
