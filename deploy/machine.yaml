# A machine that reports once a second, and wears before it fails. The numbers are illustrative.
states: [idle, running, worn, fault]
start: [0.45, 0.5, 0.04, 0.01]
transition:
  - [0.97, 0.03, 0, 0]
  - [0.005, 0.992, 0.003, 0]
  - [0, 0.01, 0.975, 0.015]
  - [0.03, 0, 0, 0.97]
emissions:
  current: {type: gaussian, mean: [0.8, 8, 9, 13], sd: [0.2, 1, 1.2, 2]}        # A
  vibration: {type: gaussian, mean: [0.3, 2, 3.2, 7], sd: [0.1, 0.6, 0.8, 1.5]} # mm/s
