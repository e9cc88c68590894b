"""The HTTP API of the authority service."""
