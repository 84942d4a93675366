"""The client for RabbitMQ streams."""
