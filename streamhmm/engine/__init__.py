"""The deterministic core: turns messages into results, with no clock access and no I/O."""
