"""The HTTP APIs of the policy service."""
