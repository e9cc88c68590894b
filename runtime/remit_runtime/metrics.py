"""Prometheus metrics. FastStream adds those of the consumers, with the prefix `remit_kafka`."""

from prometheus_client import Counter, Gauge, Histogram

EVENTS_WRITTEN = Counter("remit_events_written", "Events committed to the outbox.", ["type"])
INPUTS_REFUSED = Counter("remit_inputs_refused", "Refused records and requests.", ["code"])
FAILURES = Counter("remit_failures", "Operations that failed and are retried.", ["kind"])
DECISIONS = Counter(
    "remit_decisions",
    "Decisions, with the code that refused or delayed the action.",
    ["verdict", "code"],
)
ANOMALIES = Counter("remit_anomalies", "SOC rules that fired.", ["rule"])
RESTORES = Counter("remit_restores", "Times that the database was found to be behind Kafka.")
REPLACED_TOPICS = Counter("remit_replaced_topics", "Topics found to have been created again.")

CONTROL_VERSION = Gauge("remit_control_version", "The applied control version.", ["topic"])
CONSUMER_LAG = Gauge("remit_lag_records", "Records that this replica has yet to handle.", ["group"])
OUTBOX_AGE = Gauge("remit_outbox_age_seconds", "Age of the oldest unacknowledged outbox row.")
JOBS = Gauge("remit_jobs", "Actions that this service owns.")
UNKNOWN_ACTIONS = Gauge("remit_unknown_actions", "Actions in doubt.")
OPEN_BREAKERS = Gauge("remit_open_breakers", "Business systems whose circuit breaker is open.")
DEAD_LETTERS = Gauge("remit_records_set_aside", "Records in the dead-letter table.")
UNFENCED_AGE = Gauge("remit_unfenced_seconds", "Age of the oldest tombstone that is not fenced.")
MISSING_TOPICS = Gauge("remit_missing_topics", "Topics that this service needs and Kafka lacks.")

FENCE_SECONDS = Histogram("remit_fence_seconds", "Time from recorded to fenced.")
