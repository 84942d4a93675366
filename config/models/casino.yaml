# The occasionally dishonest casino (Durbin et al., Biological Sequence Analysis, 1998).
# Now and then it swaps a fair die for one that shows a six half the time.
states: [fair, loaded]
start: [0.5, 0.5]
transition:             # row = from, column = to, per roll
  - [0.95, 0.05]
  - [0.10, 0.90]
emissions:
  roll:
    type: categorical
    symbols: [1, 2, 3, 4, 5, 6]
    p:                  # one row per state; rounded rows are normalised
      - [0.167, 0.167, 0.167, 0.167, 0.167, 0.167]
      - [0.1, 0.1, 0.1, 0.1, 0.1, 0.5]
