# The logins come from the secret `streamhmm-cluster`, as STREAMHMM_ variables.
broker:
  url: mqtt://mosquitto:1883
cluster:
  nodes:
    - rabbitmq-stream://rabbitmq-0.rabbitmq
    - rabbitmq-stream://rabbitmq-1.rabbitmq
    - rabbitmq-stream://rabbitmq-2.rabbitmq
  partitions: 12   # cannot be changed later
pipelines:
  pump:
    model:
      states: [stopped, running]
      transition: [[0.99, 0.01], [0.01, 0.99]]
      emissions:
        current: {type: gaussian, mean: [0.1, 9], sd: [0.3, 2]}
    inputs:
      - topic: plant/{stream}/drive   # {"current": 9.4}
    stale_after: 1m
