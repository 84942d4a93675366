"""The live page, in a headless browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.configs import make_config
from tests.support.processes import CliProcess

HTML_STREAM_NAME = "<img src=x onerror=\"document.title='changed'\"><b>&amp;"
CONFIG = make_config(alerts={"busy": {"state": "run"}}, forecast=[1, 10])

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("requires chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    browser_page = browser.new_page(viewport={"width": 1280, "height": 800})
    script_errors = []
    browser_page.on("pageerror", lambda error: script_errors.append(error))
    yield browser_page
    browser_page.close()
    assert not script_errors


def test_page_updates_live_and_renders_html_in_names_as_text(broker, connect, start_daemon, page):
    daemon = start_daemon(broker, CONFIG)
    client = connect(broker)
    console_messages = []
    page.on("console", lambda message: console_messages.append(message.text))
    page.goto(f"http://{daemon.address}/")
    expect(page.locator("#health")).to_have_text("Ready")
    expect(page.locator("#streams")).to_contain_text("No streams yet")

    client.publish_all([(f"in/press{index}", 5) for index in range(60)])
    client.publish_all([(f"in/{HTML_STREAM_NAME}", value) for value in [5] * 8 + [101] * 4])
    client.publish(f"in/{HTML_STREAM_NAME}", "<script>1</script>")
    expect(page.locator("#pager")).to_contain_text("of 61")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".row")).to_have_count(11)
    page.get_by_label("Search streams").fill("<IMG")
    expect(page.locator(".row .name")).to_have_text([HTML_STREAM_NAME])
    page.locator(".row").click()
    expect(page.locator("#detail h2")).to_have_text(f"{HTML_STREAM_NAME}busy")
    expect(page.locator(".chart-row h3")).to_have_text(["Filtered", "Smoothed", "Viterbi", "w"])
    expect(page.locator(".chart-row .muted").last).to_have_text("101")
    expect(page.locator(".forecast tbody tr").nth(1)).to_have_text("In 1 step20%80%")
    expect(page.locator(".rejection code")).to_have_text(f"in/{HTML_STREAM_NAME}")

    page.locator(".viterbi-chart").hover(position={"x": 5, "y": 5})
    expect(page.locator(".chart-row .muted")).to_have_text([re.compile("^idle")] * 3 + ["5"])
    assert page.locator("main img, main b, main script").count() == 0
    assert page.title() == "(1) streamhmm"
    assert not console_messages
    daemon.stop()
    expect(page.locator("#health")).to_contain_text("Update failed")


def test_narrow_layout_shows_one_panel_without_overflow(broker, connect, start_daemon, page):
    daemon = start_daemon(broker, CONFIG)
    connect(broker).publish_all([("in/a", 5), (f"in/{'long' * 60}", 100)])
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(f"http://{daemon.address}/")
    page.get_by_role("link", name="1 Alerting").click()
    expect(page.locator(".row")).to_have_count(1)
    page.locator(".row").click()
    expect(page.locator(".probability-chart").first).to_be_visible()
    expect(page.locator("#list")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    page.get_by_role("link", name="All streams").click()
    expect(page.locator("#list")).to_be_visible()


def test_cross_origin_requests_and_unknown_hosts_are_rejected(broker, start_daemon, page):
    daemon = start_daemon(broker, CONFIG | {"http": {"hosts": ["plant.example"]}})
    other_origin = "http://localhost:1/"
    page.route(other_origin, lambda route: route.fulfill(content_type="text/html", body="other"))
    page.goto(other_origin)
    page.context.grant_permissions(["local-network-access"])
    fetch_script = "url => fetch(url).then(() => 'allowed', () => 'blocked')"
    url = f"http://{daemon.address}/api/status"
    assert page.evaluate(fetch_script, url) == "blocked"
    page.goto(f"http://{daemon.address}/")
    assert page.evaluate(fetch_script, url) == "allowed"
    for path in ["/", "/api/status", "/metrics"]:
        assert daemon.http_get(path, Host="other.example")[0] == 403
        assert daemon.http_get(path, Host="plant.example")[0] == 200


def test_demo_prints_the_url_of_the_page(tmp_path, page):
    demo = CliProcess(tmp_path, "demo", env={"STREAMHMM_HTTP__LISTEN": "127.0.0.1:0"})
    try:
        page.goto(demo.wait_until(lambda: re.search(r"web page is at (\S+)", demo.stdout))[1])
        expect(page.locator(".row")).to_have_count(9)
    finally:
        demo.stop()
