"""What the scripts do on every page: forms, live regions and local times."""

from playwright.sync_api import expect

# A page of its own, so that these tests depend on no particular page.
PAGE_HTML = """<!doctype html><script type="module" src="/static/console.js"></script>{}"""


def serve_html(page, path, get_body):
    page.route(
        f"**/{path}",
        lambda route: route.fulfill(content_type="text/html", body=PAGE_HTML.format(get_body())),
    )


def test_an_error_stays_in_its_form_and_a_double_click_sends_one_request(shop, open_console):
    page = open_console(shop, "admin")
    csrf = page.locator("[name=csrf]").first.input_value()
    serve_html(
        page,
        "form",
        lambda: (
            f"""<form method="post" action="operations/kill">
            <input type="hidden" name="csrf" value="{csrf}">
            <input type="hidden" name="tombstone" value="{"1" * 32}">
            <input type="hidden" name="kind" value="agent">
            <input name="id" aria-label="Agent"><textarea name="note"></textarea>
            <button>Send</button></form>"""
        ),
    )
    page.goto("form")
    page.get_by_label("Agent").fill("nobody")
    page.locator("textarea").fill("First line\nSecond line")
    page.get_by_role("button").click()
    expect(page.locator("form").get_by_role("alert")).to_contain_text("There is no such agent")
    expect(page.locator("textarea")).to_have_value("First line\nSecond line")

    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    page.get_by_label("Agent").fill("research")
    with page.expect_event("load"):
        page.get_by_role("button").dblclick()
    assert len(posts) == 1
    assert [entry.note for entry in shop.admin.list_revocations()] == ["First line\nSecond line"]


def test_a_region_stays_live_or_says_that_it_is_paused(shop, open_console):
    page = open_console(shop, "admin")
    source = {"text": "first"}
    serve_html(page, "host", lambda: '<div id="list" data-source="source"></div>')
    serve_html(
        page,
        "source",
        lambda: (
            f'<div id="list" data-live="0.1">{source["text"]} <a href="x">link</a><input></div>'
        ),
    )
    page.goto("host")
    region = page.locator("#list")
    expect(region).to_contain_text("first")

    region.get_by_role("link").focus()
    source["text"] = "second"
    expect(region).to_contain_text("second")
    expect(region.get_by_role("link")).to_be_focused()

    region.get_by_role("textbox").fill("typed")
    source["text"] = "third"
    expect(region.get_by_role("status")).to_contain_text("paused while you work")
    expect(region.get_by_role("textbox")).to_have_value("typed")
    region.get_by_role("textbox").clear()
    expect(region).to_contain_text("third")
    expect(region.get_by_role("status")).to_have_count(0)

    page.route("**/source", lambda route: route.abort())
    expect(region.get_by_role("status")).to_contain_text("The console did not answer")


def test_times_are_local_and_relative(shop, open_console):
    page = open_console(shop, "admin", timezone_id="Asia/Tokyo", locale="en-GB")
    page.clock.set_fixed_time("2027-01-10T03:00:00Z")
    serve_html(page, "time", lambda: '<time datetime="2027-01-10T01:01:00Z" data-format="both">')
    page.goto("time")
    expect(page.locator("time")).to_have_text("10 Jan 2027, 10:01 GMT+9 (2 hours ago)")
