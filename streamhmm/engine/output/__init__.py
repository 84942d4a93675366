"""Encodes results as MQTT publications."""
