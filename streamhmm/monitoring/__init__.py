"""Prometheus metrics and the HTTP server."""
