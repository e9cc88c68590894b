"""The HTTP API of the executor."""
