"""Training data: from tables and recordings to encoded sequences."""
