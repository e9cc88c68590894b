# Each `runbook` is a heading in docs/runbook.md.
groups:
  - name: remit
    rules:
      - alert: RemitKillSwitchNotFenced
        expr: max(remit_unfenced_seconds) > 10
        labels: {severity: page}
        annotations: {summary: A tombstone is recorded and is not fenced yet., runbook: Kafka is down}
      - alert: RemitEvidenceGap
        expr: sum(increase(remit_anomalies_total{rule="evidence_gap"}[10m])) > 0
        labels: {severity: page}
        annotations: {summary: Evidence is missing or contradicted., runbook: Records are lost or set aside}
      - alert: RemitDatabaseRestored
        expr: sum(increase(remit_restores_total[30m])) > 0 or sum(remit_restores_total unless remit_restores_total offset 30m) > 0
        labels: {severity: page}
        annotations: {summary: A database was behind the bus., runbook: The database was restored}
      - alert: RemitTopicMissing
        expr: max(remit_missing_topics) > 0
        labels: {severity: page}
        annotations: {summary: A topic that Remit needs does not exist., runbook: Kafka lost a topic}
      - alert: RemitEventsNotPublished
        expr: max(remit_outbox_age_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations: {summary: Committed events are not reaching Kafka., runbook: Kafka is down}
      - alert: RemitTenantBacklog
        expr: max(remit_parked_intent_age_seconds) > 900
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: A tenant's intents have waited for over 15 minutes., runbook: An action is stuck}
      - alert: RemitBehind
        expr: sum by (group) (remit_lag_records) > 10000
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.group }} is behind its topics.", runbook: An action is stuck}
      - alert: RemitCircuitBreakerOpen
        expr: max(remit_open_breakers) > 0
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: Actions wait for a business system that is down., runbook: A business system is down}
      - alert: RemitActionsInDoubt
        expr: max(remit_unknown_actions) > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: Actions wait for a person to settle them., runbook: An action is stuck}
      - alert: RemitRecordsSetAside
        expr: max(remit_records_set_aside) > 0
        labels: {severity: ticket}
        annotations: {summary: Records could not be handled., runbook: Records are lost or set aside}
