"""Metrics, alerts, the dashboard and traces."""

import json
import re
import subprocess

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from remit_contracts.events.envelope import get_trace_id
from remit_contracts.types import SERVICES, generate_id
from tests.helpers.actions import submit_custom_action, submit_refund
from tests.helpers.config_edits import add_custom_tool
from tests.helpers.constants import ROOT
from tests.helpers.http import send_http_request
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.prerequisites import require_executable

MONITORING = ROOT / "deploy" / "monitoring"
AGENT_SPAN_ID = "00f067aa0ba902b7"
ALERTS = YAML(typ="safe").load(MONITORING / "alerts.yaml")["groups"][0]["rules"]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
PANEL_TARGETS = [target for panel in PANELS for target in panel["targets"]]
QUERIES = [rule["expr"] for rule in (*ALERTS, *PANEL_TARGETS)]


def scrape_metrics(stack):
    """Return the metrics of all services as one text."""
    return "".join(send_http_request(stack, name, "GET", "/metrics").text for name in SERVICES)


def test_the_dashboard_and_the_alerts_use_only_metrics_that_exist_with_bounded_labels(shop, stack):
    outcome = submit_refund(shop, {"order": "o-91", "amount": "1"})
    assert outcome.state == "refused"

    shop.admin.get_containment_report(shop.admin.revoke("agent", "research").tombstone, wait=30)
    queried_names = {name for query in QUERIES for name in re.findall(r"remit_\w+", query)}
    exposed_names = set(re.findall(r"# TYPE (\w+)", scrape_metrics(stack)))
    assert {name.removesuffix("_bucket") for name in queried_names} <= exposed_names

    families = text_string_to_metric_families(scrape_metrics(stack))
    samples = [
        sample
        for family in families
        for sample in family.samples
        if sample.name.startswith("remit_")
    ]
    bounded_labels = {"type", "code", "kind", "topic", "verdict", "rule", "group", "le"}
    # FastStream's. `handler` is a subscribed topic, which never belongs to one tenant.
    bounded_labels |= {"app_name", "broker", "handler", "status", "exception_type"}
    assert {label for sample in samples for label in sample.labels} <= bounded_labels
    assert shop.tenant not in str(samples)

    refusal_labels = {"verdict": "refuse", "code": "outside_subject_role"}
    assert any(sample.value for sample in samples if sample.labels == refusal_labels)
    assert any(sample.value for sample in samples if sample.name == "remit_fence_seconds_count")


def test_promtool_accepts_the_alerts_and_the_dashboards_queries(tmp_path):
    rules = [
        {"record": f"panel:{index}", "expr": re.sub(r"\$__\w+", "5m", query)}
        for index, query in enumerate(QUERIES)
    ]
    (tmp_path / "panels.yaml").write_text(
        json.dumps({"groups": [{"name": "panels", "rules": rules}]})
    )
    for arguments in (
        ["check", "rules", "alerts.yaml", tmp_path / "panels.yaml"],
        ["test", "rules", "alerts.test.yaml"],
    ):
        process = subprocess.run(
            [require_executable("promtool"), *arguments],
            cwd=MONITORING,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr


def test_every_alert_has_a_section_in_the_runbook():
    headings = re.findall(r"(?m)^## (.*)", (ROOT / "docs" / "runbook.md").read_text())
    assert {alert["annotations"]["runbook"] for alert in ALERTS} <= set(headings)


def collect_spans(collector, trace_id):
    """Return the service and the span of each step in the trace, by span name."""
    spans = {}
    for request in collector.get_requests("/v1/traces"):
        for batch in ExportTraceServiceRequest.FromString(request.body).resource_spans:
            service = batch.resource.attributes[0].value.string_value
            for span in batch.scope_spans[0].spans:
                if span.trace_id.hex() == trace_id:
                    spans[span.name] = (service, span)
    return spans


def test_one_trace_runs_from_the_agent_to_the_business_system(create_tenant, collector):
    tenant = create_tenant(add_custom_tool({}), backend=MockHttpServer())
    trace_id = generate_id()
    submit_custom_action(tenant, traceparent=f"00-{trace_id}-{AGENT_SPAN_ID}-01")

    wait_until(lambda: len(collect_spans(collector, trace_id)) == 4)
    spans = collect_spans(collector, trace_id)
    services = {service for service, _ in spans.values()}
    assert services == {"remit-intent", "remit-policy", "remit-executor"}

    _, first_span = spans.pop("remit.intent.accepted")
    assert first_span.parent_span_id.hex() == AGENT_SPAN_ID
    assert {span.parent_span_id for _, span in spans.values()} == {first_span.span_id}
    expected_header = f"00-{trace_id}-{first_span.span_id.hex()}-01"
    assert tenant.backend.requests[0].headers["traceparent"] == expected_header


def test_a_refused_intent_is_a_child_of_the_agents_span(create_tenant, collector):
    tenant = create_tenant(add_custom_tool({}), backend=MockHttpServer())
    trace_id = generate_id()
    submit_custom_action(tenant, {"unknown": 1}, traceparent=f"00-{trace_id}-{AGENT_SPAN_ID}-01")

    spans = wait_until(lambda: collect_spans(collector, trace_id))
    _, span = spans["remit.intent.refused"]
    assert span.parent_span_id.hex() == AGENT_SPAN_ID


def test_an_action_without_a_traceparent_starts_its_own_span_tree(create_tenant, collector):
    tenant = create_tenant(add_custom_tool({}), backend=MockHttpServer())
    submit_custom_action(tenant)
    trace_id = get_trace_id(tenant.backend.requests[0].headers["traceparent"])

    _, span = wait_until(lambda: collect_spans(collector, trace_id).get("remit.intent.accepted"))
    assert span.parent_span_id == b""
