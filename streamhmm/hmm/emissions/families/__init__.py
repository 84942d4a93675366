"""The built-in emission families. A module holds a schema, its density and its estimator."""
