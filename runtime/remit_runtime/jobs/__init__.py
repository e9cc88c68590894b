"""Durable job queues in PostgreSQL."""
