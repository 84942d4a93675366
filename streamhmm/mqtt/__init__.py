"""The MQTT connections, which consume readings and publish results."""
