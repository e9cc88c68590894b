"""Kafka access: subscribers, the outbox and administration."""
