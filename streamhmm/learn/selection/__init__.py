"""Model selection and calibration."""
