"""Runs the engine on RabbitMQ super streams, to scale beyond one machine."""
