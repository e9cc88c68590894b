"""The console's sign-in and its guards, in a real browser."""

from urllib.parse import parse_qs, urlsplit

import httpx
from playwright.sync_api import expect

from tests.helpers.actions import submit_custom_action, submit_refund
from tests.helpers.config_edits import add_custom_tool, add_policy, combine_edits, set_config_value
from tests.helpers.console import click_and_wait
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.processes import find_free_port, run_cli_server


def test_markup_stays_text_and_hidden_characters_show(create_tenant, mock_server, open_console):
    require_approval = add_policy(
        '@approval("supervisor") forbid (principal, action == Action::"do", resource);'
    )
    add_approver = set_config_value("roles/supervisor/approves/do", {})
    tenant = create_tenant(
        combine_edits(
            add_custom_tool({"params": {"to": "string"}}, {"url": mock_server.url}),
            require_approval,
            add_approver,
        )
    )
    markup = '"><img src=x onerror=alert(1)>{{7*7}}\u202e\u3164'
    outcome = submit_custom_action(tenant, {"to": markup})
    tenant.admin.get_bundle(outcome)
    for name, path in (
        ("supervisor-1", f"approvals/{outcome.action}"),
        ("admin", f"actions/{outcome.action}"),
    ):
        page = open_console(tenant, name, path)
        expect(page.locator("dd .said")).to_have_text(
            '"><img src=x onerror=alert(1)>{{7*7}}⟨U+202E⟩⟨U+3164⟩'
        )
        assert page.locator("main img").count() == 0
        assert "\u202e" not in page.content()
    page = open_console(tenant, "supervisor-1", "approvals")
    expect(page.locator(".said")).to_have_text(
        "“'><img src=x onerror=alert(1)>{{7*7}}\ufffd\ufffd”"
    )


def test_another_tenants_link_shows_nothing(shop, create_tenant, open_console):
    outcome = submit_refund(shop, LARGE_REFUND)
    shop.admin.get_bundle(outcome)
    other_tenant = create_tenant(
        set_config_value("sign_in/people/outsider", ["owner", "supervisor"])
    )
    page = open_console(other_tenant, "outsider")
    task_id = shop.admin.search_actions().actions[0].task
    for tenant_id in (shop.tenant, other_tenant.tenant):
        for path in (
            f"approvals/{outcome.action}",
            f"actions/{outcome.action}",
            f"actions/{outcome.action}/bundle",
            f"tasks/{task_id}",
        ):
            response = page.goto(f"../{tenant_id}/{path}")
            # An unknown request looks like one that has ended.
            assert response.status in (403, 404) or "no longer waits" in page.content()
            assert "o-77" not in page.content()


def test_a_change_needs_the_forms_token_and_origin(shop, open_console):
    page = open_console(shop, "admin")
    origin = shop.stack.addresses["console"]
    csrf = page.locator("[name=csrf]").first.input_value()
    form = {"kind": "tenant", "tombstone": "0" * 32}
    for token, sender in (("", origin), ("x", origin), (csrf, "https://example.com")):
        response = page.request.post(
            "operations/kill", form=form | {"csrf": token}, headers={"Origin": sender}
        )
        assert response.status == 403
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert shop.admin.list_revocations() == []

    cookies = page.context.cookies()
    assert {cookie["httpOnly"] for cookie in cookies} == {True}
    assert {cookie["sameSite"] for cookie in cookies} == {"Lax"}

    wrong_code_response = httpx.post(
        f"{origin}/sign-in",
        data={"tenant": shop.tenant, "name": "admin", "code": "x"},
        headers={"Origin": origin},
    )
    assert wrong_code_response.status_code == 403
    assert not wrong_code_response.cookies


def test_a_cookie_is_invalid_after_sign_out(shop, open_console):
    page = open_console(shop, "admin", "agents")
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    url = page.url
    response = httpx.get(url, cookies=cookies)
    assert response.status_code == 200

    click_and_wait(page.get_by_role("button", name="Sign out"))
    response = httpx.get(url, cookies=cookies)
    assert response.headers["location"].startswith("/sign-in")

    page = open_console(shop, "admin", "agents")
    expect(page.get_by_role("heading", level=1)).to_have_text("Agents")


def test_oidc_with_pkce_against_an_outside_provider(create_tenant, outside_provider, browser):
    provider = {"issuer": outside_provider, "people": {"c-104": "owner"}}
    port = find_free_port()
    shop = create_tenant(lambda config: config.update(sign_in=[config["sign_in"], provider]))
    url = f"http://127.0.0.1:{port}"
    settings = {"URL": url, "SECRET": "s" * 32, "ISSUER": outside_provider, "CLIENT_SECRET": "any"}
    variables = {f"REMIT_CONSOLE_{name}": value for name, value in settings.items()}
    with (
        run_cli_server(
            shop.stack.home.path, port, "serve", "console", REMIT_PORT=str(port), **variables
        ),
        browser.new_context() as context,
    ):
        context.route(
            lambda address: urlsplit(address).hostname != "127.0.0.1", lambda route: route.abort()
        )
        page = context.new_page()
        page.goto(f"{url}/t/{shop.tenant}/agents")
        page.get_by_role("button", name="Continue").click()
        page.wait_for_url(f"{outside_provider}/**")
        assert parse_qs(urlsplit(page.url).query)["code_challenge_method"] == ["S256"]

        response = context.request.get(f"{url}/signed-in?code=x&state=forged")
        assert response.status == 400

        page.get_by_role("button", name="c-104").click()
        page.wait_for_url(f"{url}/t/**")
        expect(page.get_by_role("heading", level=1)).to_have_text("Agents")
        response = page.goto(f"{url}/t/{shop.tenant}/lab")
        assert response.status == 404

        local_sign_in_form = {
            "tenant": shop.tenant,
            "name": "admin",
            "code": shop.stack.home.console_code_path.read_text(),
        }
        response = httpx.post(f"{url}/sign-in", data=local_sign_in_form, headers={"Origin": url})
        assert response.status_code == 403
