"""Published OpenAPI documents are drafted, applied and called, against a mock server."""

import secrets

import pytest

import remit
from remit_cli.commands.drafts import initialize_tenant
from remit_cli.scaffold.openapi.document import is_swagger_2, load_document
from remit_contracts.keys import write_secret_file
from tests.helpers.openapi_requests import OpenApi3Validator, Swagger2Validator, build_arguments
from tests.helpers.prerequisites import get_shared_path

SAMPLE_SIZE = 15


# openapi-core does not check an OAuth scheme.
@pytest.mark.filterwarnings("ignore:Unsupported scheme type")
@pytest.mark.parametrize(
    ("file_name", "tool_count", "other_secret"),
    [
        ("petstore.yaml", 18, "upstream-api-key"),
        ("slack-swagger2.json", 163, None),
        ("twilio.json", 197, "upstream-user"),
    ],
)
def test_a_draft_sends_requests_that_a_validator_accepts(
    stack, mock_server, tmp_path, monkeypatch, file_name, tool_count, other_secret
):
    source = str(get_shared_path(f"openapi/{file_name}"))
    tenant = f"api-{secrets.token_hex(4)}"
    monkeypatch.setenv("REMIT_HOME", str(stack.home.path))
    monkeypatch.setenv("REMIT_UPSTREAM_TOKEN", "example-secret")
    initialize_tenant(tmp_path, from_openapi=source, url=mock_server.url, tenant=tenant)
    if other_secret:
        write_secret_file(stack.home.get_secret_path("executor", tenant, other_secret), "example-2")
    (tmp_path / "policies.cedar").write_text("permit (principal, action, resource);")
    config = remit.TenantFiles(tmp_path).document
    assert {system["url"] for system in config["systems"].values()} == {mock_server.url}
    assert len(config["tools"]) == tool_count

    document = load_document(source, None)
    validator_class = Swagger2Validator if is_swagger_2(document) else OpenApi3Validator
    validator = validator_class(document, mock_server.url)
    with (
        remit.Person.local("admin", tenant=tenant) as admin,
        remit.Person.local("user", tenant=tenant) as user,
        remit.Agent.from_env("assistant", tenant=tenant) as agent,
    ):
        admin.apply(config)
        mandate = user.open_task("assist", agent="assistant")
        for name, tool in list(config["tools"].items())[:: max(1, tool_count // SAMPLE_SIZE)]:
            outcome = agent.act(mandate, name, build_arguments(tool, document), wait=30)
            assert outcome.state == "succeeded", (name, outcome.reason)
            request = mock_server.requests.pop()
            assert request.body or "Content-Type" not in request.headers
            assert "Authorization" in request.headers or "api_key" in request.headers
            validator.validate_request(tool, request)
