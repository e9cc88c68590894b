"""The HTTP layer that all services share."""
