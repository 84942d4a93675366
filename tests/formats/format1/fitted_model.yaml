# Fitted to 'train.csv': 600 steps, all labelled.
states: [fault, idle, run]
# With no `start`, a new stream begins at the long-run shares.
transition:  # row = from, column = to, per step
  - [0.889047, 0.0469417, 0.0640114]  # fault: stays 9.0 steps
  - [0.0490066, 0.907285, 0.0437086]  # idle: stays 10.8 steps
  - [0.0432946, 0.0348469, 0.921859]  # run: stays 12.8 steps
emissions:  # every list is in the order of `states`
  power: {type: gaussian, mean: [28.1811, 9.81223, 19.1911], sd: [4.76083, 4.76083, 4.76083]}
  cycles: {type: poisson, rate: [2.93143, 1.14362, 1.93671]}
  mode:
    type: categorical
    symbols: [boost, eco]
    p:
      - [0.644537, 0.355463]  # fault
      - [0.213961, 0.786039]  # idle
      - [0.464027, 0.535973]  # run
# Probabilities are reported as p^(1/temperature), renormalised. 1 is exact inference.
# On blocks of time that it had not seen, this model was 92.42% accurate, with a Brier score of
# 0.0627. 26.75% of the steps reached 0.99, and 0.00% of those were wrong.
temperature: 1
