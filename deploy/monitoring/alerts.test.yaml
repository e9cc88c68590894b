rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'remit_unfenced_seconds{instance="a"}', values: 0 0 45}
      - {series: 'remit_anomalies_total{rule="evidence_gap"}', values: 0 0 1}
      - {series: 'remit_unknown_actions{instance="a"}', values: 1x40}
      - {series: 'remit_missing_topics{instance="a"}', values: 0 0 1}
      - {series: 'remit_open_breakers{instance="a"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: RemitCircuitBreakerOpen}
      - eval_time: 6m
        alertname: RemitCircuitBreakerOpen
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: Actions wait for a business system that is down., runbook: A business system is down}
      - {eval_time: 1m, alertname: RemitKillSwitchNotFenced}
      - eval_time: 2m
        alertname: RemitKillSwitchNotFenced
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: A tombstone is recorded and is not fenced yet., runbook: Kafka is down}
      - eval_time: 2m
        alertname: RemitEvidenceGap
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: Evidence is missing or contradicted., runbook: Records are lost or set aside}
      - {eval_time: 1m, alertname: RemitTopicMissing}
      - eval_time: 2m
        alertname: RemitTopicMissing
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: A topic that Remit needs does not exist., runbook: Kafka lost a topic}
      - {eval_time: 20m, alertname: RemitActionsInDoubt}
      - eval_time: 35m
        alertname: RemitActionsInDoubt
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: Actions wait for a person to settle them., runbook: An action is stuck}
