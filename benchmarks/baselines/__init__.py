"""The baselines: a minimal gateway, and the same steps as a durable workflow."""
