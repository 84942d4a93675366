"""A forest on recursive features of the readings, which replaces the emissions as the evidence."""
