# Is anybody in? For one step every 30 seconds. The numbers are illustrative.
states: [empty, occupied]
dwell: [2h, 40m]        # mean dwell times
emissions:
  motion: {type: bernoulli, p: [0.00002, 0.3]}    # people mostly sit still
  # A held value counts as evidence at every step, so slow signals get a small weight.
  door: {type: categorical, symbols: [open, closed], p: [[0.3, 0.7], [0.4, 0.6]], weight: 0.1}
  co2: {type: student_t, mean: [480, 850], scale: [120, 250], df: 4, weight: 0.03}
