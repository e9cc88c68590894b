"""The local stack: Kafka, PostgreSQL and the six services, run as child processes."""
