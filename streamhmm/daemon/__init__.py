"""The single-process service: the engine with a broker, a state directory and an HTTP server."""
