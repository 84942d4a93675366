# Is anybody in? The numbers are illustrative, for about one reading a minute.
states: [empty, occupied]
# With no `start`, a new stream begins at the stationary distribution.
transition:
  - [0.98, 0.02]        # empty for 50 readings on average
  - [0.04, 0.96]        # occupied for 25
emissions:              # every list is in the order of `states`
  co2: {type: gaussian, mean: [480, 850], sd: [90, 220]}            # ppm
  motion: {type: bernoulli, p: [0.02, 0.55]}                        # people also sit still
  noise: {type: student_t, mean: [33, 44], scale: [3, 7], df: 4}    # dB; robust to outliers
