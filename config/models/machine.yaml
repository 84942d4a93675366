# A machine tool that wears before it fails. The numbers are illustrative.
states: [idle, running, worn, fault]
start: [0.5, 0.5, 0, 0]
transition:             # a zero is exact: only a worn machine fails, and a repair leaves it idle
  - [0.90, 0.10, 0, 0]
  - [0.03, 0.94, 0.03, 0]
  - [0, 0.02, 0.92, 0.06]
  - [0.10, 0, 0, 0.90]
emissions:
  drive:                # current (A) and vibration (mm/s) are correlated
    type: multivariate_gaussian
    features: [current, vibration]
    mean: [[0.8, 0.3], [8, 2], [9, 3.2], [12, 7]]
    covariance:
      - [[0.04, 0], [0, 0.01]]
      - [[1, 0.3], [0.3, 0.36]]
      - [[1.4, 0.5], [0.5, 0.64]]
      - [[9, 3], [3, 4]]
  alarms: {type: poisson, rate: [0.01, 0.05, 0.3, 2]}   # warnings since the last reading
