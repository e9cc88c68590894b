"""The HTTP API of the evidence service."""
