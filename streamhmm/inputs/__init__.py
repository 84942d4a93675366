"""Conversion of one MQTT message to samples: topics, payload formats, fields and recordings."""
