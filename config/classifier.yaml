# A camera's classifier flickers from frame to frame. The filter steadies it.
#   mosquitto_pub -t camera/gate/scores -m '{"scores": {"clear": 0.2, "person": 0.7, "vehicle": 0.1}}'
state_dir: state/classifier
pipelines:
  scene:
    model:
      states: [clear, person, vehicle]
      transition:                     # per frame
        - [0.99, 0.005, 0.005]
        - [0.02, 0.975, 0.005]
        - [0.02, 0.005, 0.975]
      emissions:
        # An object by state, or a list in the order of `states`.
        # `prior` is the frequency of each class in the classifier's training data.
        scores: {type: scores, prior: [0.5, 0.25, 0.25]}
    inputs:
      - topic: camera/{stream}/scores
    publish: {tolerance: 0.05}        # publish only when a probability changes
    alerts:
      visitor: {state: [person, vehicle], above: 0.95, clear_below: 0.5}
