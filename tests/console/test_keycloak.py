"""Remit with a real identity provider. All tests share one Keycloak."""

import secrets
from urllib.parse import urlsplit

import httpx
import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect

import remit
from remit_examples.systems.base import run_in_background
from tests.helpers.actions import (
    create_person_with_token,
    fetch_verified_summary,
    get_state_and_code,
)
from tests.helpers.certificates import encode_private_key
from tests.helpers.config_edits import add_custom_tool, add_policy, combine_edits, set_config_value
from tests.helpers.keycloak import INSTALL_COMMAND, get_launcher_path, run_keycloak
from tests.helpers.keycloak_realm import (
    ASSERTION_ISSUERS,
    CLIENT_SECRET,
    PASSWORD,
    define_realm,
    get_user_id,
    permit_token_exchange,
)
from tests.helpers.keys import export_private_key_pem
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import find_free_port, run_cli_server

# The first test also waits for Keycloak to start.
pytestmark = pytest.mark.timeout(600)


class Realm:
    """A new realm, and the addresses that its clients are registered for."""

    def __init__(self, keycloak):
        self.keycloak = keycloak
        self.name = secrets.token_hex(4)
        self.issuer = keycloak.get_issuer(self.name)
        self.console_url = f"http://127.0.0.1:{find_free_port()}"
        self.gateway_url = f"http://127.0.0.1:{find_free_port()}/mcp"
        self.executor_key = rsa.generate_private_key(65537, 2048)
        public_key = self.executor_key.public_key()
        keycloak.call_admin_api(
            "POST", "", define_realm(self.name, self.console_url, self.gateway_url, public_key)
        )
        # It is issued first, so that the allowance for clock skew passes during the other tests.
        self.short_lived_token = self.fetch_token("ann", "short-lived")

    def fetch_token(self, user, client="remit"):
        """Return an access token of `user` for `client`."""
        form = {"client_id": client, "client_secret": CLIENT_SECRET, "password": PASSWORD}
        return self.keycloak.fetch_token(self.name, grant_type="password", username=user, **form)

    def call_admin_api(self, method, path, body=None):
        """Send a request to this realm's part of the admin API."""
        return self.keycloak.call_admin_api(method, f"/{self.name}{path}", body)

    def add_provider(self, config):
        """Make a tenant's configuration trust this realm."""
        provider = {
            "issuer": self.issuer,
            "groups_claim": ["groups", "realm_access.roles"],
            "groups": {"shoppers": "customer", "lead": "supervisor"},
        }
        config["sign_in"] = [config["sign_in"], provider]


@pytest.fixture(scope="module")
def keycloak():
    if not get_launcher_path().exists():
        pytest.skip(f"this needs Keycloak, which `{INSTALL_COMMAND}` installs")
    with run_keycloak() as server:
        yield server


@pytest.fixture(scope="module")
def realm(keycloak):
    realm = Realm(keycloak)
    permit_token_exchange(realm.call_admin_api)
    return realm


@pytest.fixture(scope="module")
def console(realm, stack):
    """The URL of a console whose provider is the realm."""
    port = urlsplit(realm.console_url).port
    settings = {
        "URL": realm.console_url,
        "SECRET": "s" * 32,
        "ISSUER": realm.issuer,
        "CLIENT_SECRET": CLIENT_SECRET,
    }
    variables = {f"REMIT_CONSOLE_{name}": value for name, value in settings.items()}
    with run_cli_server(
        stack.home.path, port, "serve", "console", REMIT_PORT=str(port), **variables
    ):
        yield realm.console_url


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(90_000)
        context.route(
            lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort()
        )
        yield context.new_page()


def sign_in(page, url, user):
    """Open the console's page `url`, through Keycloak's sign-in form."""
    page.goto(url)
    page.get_by_role("button", name="Continue").click()
    page.locator("#username").fill(user)
    page.locator("#password").fill(PASSWORD)
    page.locator("#kc-login").click()


def find_refusal(tenant, token):
    """Return why `token` does not sign anybody in, or an empty string if it does."""
    try:
        create_person_with_token(tenant, token).get_caller()
    except remit.Refused as error:
        return str(error)
    return ""


def test_groups_and_realm_roles_give_roles(realm, create_tenant):
    shop = create_tenant(realm.add_provider)
    callers = [
        create_person_with_token(shop, realm.fetch_token(user)).get_caller()
        for user in ("ann", "bob")
    ]
    assert [caller.roles for caller in callers] == [["customer"], ["customer", "supervisor"]]


def test_a_service_account_is_refused(realm, create_tenant):
    token = realm.keycloak.fetch_token(
        realm.name, grant_type="client_credentials", client_id="bot", client_secret=CLIENT_SECRET
    )
    assert "a program's token" in find_refusal(create_tenant(realm.add_provider), token)


def test_console_sign_in_and_sign_out(realm, console, page, create_tenant):
    url = f"{console}/t/{create_tenant(realm.add_provider).tenant}/"
    sign_in(page, url, "bob")
    page.locator(".me").wait_for()
    expect(page.locator(".me")).to_contain_text("customer, supervisor")
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies(url)}
    assert (
        not httpx.get(url, cookies=cookies, timeout=60)
        .headers.get("location", "")
        .startswith("/sign-in")
    )

    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/sign-in")
    assert httpx.get(url, cookies=cookies, timeout=60).headers["location"].startswith("/sign-in")


def test_a_person_is_one_subject_in_the_gateway_and_the_console(
    realm, console, page, create_tenant
):
    edit = combine_edits(
        realm.add_provider,
        add_custom_tool({}),
        set_config_value("agents/operations/audience", realm.gateway_url),
        set_config_value("approvals/own", {"needs": {"subject": 1}}),
        add_policy(
            '@id("own") @approval("own") forbid (principal, action == Action::"do", resource);'
        ),
    )
    shop = create_tenant(edit, backend=MockHttpServer())
    key_path = shop.stack.home.get_agent_key_path(shop.tenant, "operations")
    key_path.parent.mkdir(parents=True, exist_ok=True)
    key_path.write_text(export_private_key_pem(shop.keys["operations"]))

    async def call_tool(token):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120) as http,
            Client(streamable_http_client(realm.gateway_url, http_client=http)) as client,
        ):
            return await client.call_tool("do", {})

    arguments = [
        "mcp",
        "--http",
        "--url",
        realm.gateway_url,
        "--agent",
        "operations",
        "--task",
        "do",
    ]
    port = urlsplit(realm.gateway_url).port
    with run_cli_server(shop.stack.home.path, port, *arguments, REMIT_TENANT=shop.tenant):
        result = run_in_background(call_tool(realm.fetch_token("ann", "chat"))).result()
    action = result.meta["remit"]["action"]
    wait_until(create_person_with_token(shop, realm.fetch_token("ann")).list_approvals)
    assert shop.backend.requests == []

    # Only the action's own subject can give this approval.
    sign_in(page, f"{console}/t/{shop.tenant}/approvals/{action}", "ann")
    page.get_by_role("button", name="Approve", exact=True).click()
    wait_until(lambda: shop.backend.requests)
    page.locator(".me").wait_for()
    assert get_user_id(realm.name, "ann") in page.locator(".me").inner_text()


@pytest.mark.parametrize("grant_type", ASSERTION_ISSUERS)
def test_the_system_sees_the_person_and_applies_their_roles(realm, create_tenant, grant_type):
    keys = jwt.PyJWKSet.from_dict(
        httpx.get(f"{realm.issuer}/protocol/openid-connect/certs", timeout=60).json()
    )
    callers = []

    def edit_page(request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        key = keys[jwt.get_unverified_header(token)["kid"]]
        claims = jwt.decode(token, key, ["RS256"], audience="wiki", issuer=realm.issuer)
        callers.append(claims["preferred_username"])
        return {} if "lead" in claims.get("realm_access", {}).get("roles", ()) else (403, {})

    key = {"key": "executor-key", "key_id": "1"}
    on_behalf_of = {
        "people_of": realm.issuer,
        "oauth": {
            "token_url": f"{realm.issuer}/protocol/openid-connect/token",
            "client_id": "remit-executor",
            "private_key_jwt": key,
        },
        "assertion": key | {"issuer": ASSERTION_ISSUERS[grant_type]},
        "grant_type": grant_type,
    }
    edit = combine_edits(realm.add_provider, add_custom_tool({}, {"on_behalf_of": on_behalf_of}))
    shop = create_tenant(edit, backend=MockHttpServer({"/do": edit_page}))
    shop.write_secret("executor", "executor-key", encode_private_key(realm.executor_key))
    agent = shop.create_agent("operations")
    mandates = {
        user: create_person_with_token(shop, realm.fetch_token(user)).open_task(
            "do", agent="operations"
        )
        for user in ("eve", "ann", "bob")
    }
    outcomes = {user: agent.act(mandate, "do", {}).wait(60) for user, mandate in mandates.items()}
    assert outcomes["bob"].state == "succeeded", [outcome.reason for outcome in outcomes.values()]
    assert outcomes["ann"].state == "failed"
    if grant_type == "jwt_bearer":
        assert get_state_and_code(outcomes["eve"]) == ("failed", "call_invalid")
    else:
        # For a user without a link, the exchange creates an account that is named by their id.
        assert callers.pop(0) == get_user_id(realm.name, "eve")
        assert outcomes["eve"].state == "failed"
    subject = f"{realm.issuer}#{get_user_id(realm.name, 'bob')}"
    assert fetch_verified_summary(shop, outcomes["bob"])["actors"]["subject"] == subject

    shop.admin.revoke("subject", subject)
    assert agent.act(mandates["bob"], "do", {}, key="again").state == "revoked"
    assert callers == ["ann", "bob"]


def test_a_new_key_is_accepted_and_a_withdrawn_one_refused(keycloak, create_tenant):
    realm = Realm(keycloak)
    shop = create_tenant(realm.add_provider)
    old_token = realm.fetch_token("ann")
    assert find_refusal(shop, old_token) == ""

    components = realm.call_admin_api("GET", "/components?name=rsa-generated")
    new_key = {name: components[0][name] for name in ("providerId", "providerType", "parentId")}
    realm.call_admin_api("POST", "/components", new_key | {"name": "next", "config": {}})
    realm.call_admin_api("DELETE", f"/components/{components[0]['id']}")
    new_token = realm.fetch_token("ann")
    wait_until(lambda: find_refusal(shop, new_token) == "")
    assert "none of the issuer's keys" in find_refusal(shop, old_token)


def test_an_expired_token_ends_the_console_session_and_is_refused(
    realm, console, page, create_tenant
):
    shop = create_tenant(realm.add_provider)
    (client,) = realm.call_admin_api("GET", "/clients?clientId=remit")
    path = f"/clients/{client['id']}"
    realm.call_admin_api("PUT", path, {"attributes": {"access.token.lifespan": "2"}})
    try:
        url = f"{console}/t/{shop.tenant}/"
        with page.expect_response(
            lambda response: "/signed-in" in urlsplit(response.url).path
        ) as response_info:
            sign_in(page, url, "ann")
        assert response_info.value.status == 303
    finally:
        realm.call_admin_api("PUT", path, {"attributes": {"access.token.lifespan": "300"}})
    wait_until(lambda: "/sign-in" in page.context.request.get(url).url)
    wait_until(lambda: "expired" in find_refusal(shop, realm.short_lived_token), timeout_s=60)
