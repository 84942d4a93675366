"""The lifecycle and the building blocks that the daemon, the ingest and the worker share."""
