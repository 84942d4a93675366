"""Model fitting, calibration, evaluation and decoding."""
