"""The authority service, which owns the directory and issues mandates."""
