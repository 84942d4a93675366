"""Queueing the samples of MQTT messages for the scheduler."""
