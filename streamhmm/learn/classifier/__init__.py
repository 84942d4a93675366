"""The inputs, the training columns and the trees of a classifier."""
