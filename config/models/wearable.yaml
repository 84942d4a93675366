# What is the wearer doing? The numbers are illustrative.
states: [still, walking, running]
dwell: [10m, 3m, 5m]
next:                   # the probabilities of the next state
  - [0, 0.95, 0.05]
  - [0.85, 0, 0.15]
  - [0.1, 0.9, 0]
emissions:              # the logarithm of the acceleration's standard deviation, in m/s²
  vigour: {type: student_t, mean: [-2.5, 0.7, 1.9], scale: [1, 0.45, 0.35], df: 5}
