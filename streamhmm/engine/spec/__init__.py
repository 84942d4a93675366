"""The part of the configuration that determines results."""
