"""One demo serves all of these, because starting it is the slow part."""

import contextlib
import os
import re
import signal
import socket
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from tests.example.demo import Demo, parents_by_pid
from tests.support.browser import chromium
from tests.support.waiting import eventually

pytestmark = pytest.mark.brings_redis

PROGRAMS = {"redis", "shop:web", "shop:relay", "shop:visits", "shop:queues", "shop:celery"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("shop") / "a folder") as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser
    expect.set_options(timeout=None)


@pytest.fixture
def page(browser, demo):
    """A new visitor. A script's error, a missing file or a request to another site fails the test."""
    problems = []
    with browser.new_context(base_url=demo.url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("request", lambda request: request.url.startswith(demo.url) or problems.append(request.url))
        page.on("response", lambda reply: reply.status in {200, 302, 304, 429} or problems.append(reply))
        yield page
    assert problems == []


def log_in(page, demo, then):
    page.goto(f"/login/?next={then}")
    page.get_by_label("Username").fill(demo.username)
    page.get_by_label("Password").fill(demo.password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(then)


def add_to_cart(page, *names):
    page.goto("/")
    for name in names:
        page.get_by_label(f"Add {name} to the cart").click()
    expect(page.locator("#cart-size")).to_have_text(str(len(names)))
    page.locator("a.cart").click()


def test_a_visitor_runs_into_the_limit_and_sees_it_reset(page):
    page.goto("/tour/limits/")
    answers = page.locator("#answers li")
    page.get_by_role("button", name="Ask 8 times").click()
    expect(answers).to_have_count(8)
    assert [text[:3] for text in answers.all_inner_texts()] == ["429"] * 3 + ["200"] * 5
    expect(page.locator("#budget")).to_contain_text("0 left")

    expect(page.locator("#budget")).to_have_text("All 5 requests are available.")
    page.get_by_role("button", name="Ask once").click()
    expect(page.locator("#budget")).to_contain_text("4 left")
    expect(answers.first).to_contain_text("200")


def test_parallel_adds_are_lost_only_without_the_lock(page):
    page.goto("/tour/sessions/")
    page.get_by_role("button", name="Send 25 with the lock").click()
    expect(page.locator("#locked .verdict")).to_have_text("25 sent, 25 in the cart, 0 lost.")

    page.get_by_role("button", name="Send 25 without it").click()
    expect(page.locator("#unlocked .verdict")).to_have_text(re.compile(r" [1-9]\d* lost"))


@contextlib.contextmanager
def drainer_held(demo):
    """However slow the machine is, a visit stays pending for long enough to be seen."""
    pid = eventually(lambda: demo.pids().get("shop:visits"))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_last_seen_moves_from_pending_to_written(page, demo):
    with drainer_held(demo):
        log_in(page, demo, "/tour/visits/")
        expect(page.locator("#state")).to_have_text("Pending")
    expect(page.locator("#state")).to_have_text("Written")
    first = page.locator("#written").inner_text()
    assert page.locator("#seen").inner_text() == first

    with drainer_held(demo):
        page.get_by_role("button", name="Make a request").click()
        expect(page.locator("#state")).to_have_text("Pending")
        assert page.locator("#seen").inner_text() != first


def test_an_order_waits_for_the_relay_then_reaches_stream_mail_and_page(page, demo):
    log_in(page, demo, "/")
    assert "stopped" in demo.control("stop", "shop:relay")
    backstage = page.context.new_page()
    try:
        add_to_cart(page, "Fern", "Fern", "Cactus")
        page.get_by_role("button", name="Try a declined card").click()
        expect(page.get_by_role("alert")).to_contain_text("declined")
        backstage.goto("/tour/outbox/")
        expect(backstage.locator("#waiting")).to_have_text("0 waiting in SQL")

        page.get_by_role("button", name="Place the order").click()
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.locator("[aria-current=step]")).to_have_text("Placed")
        expect(page.locator("#mailed")).to_be_hidden()
        expect(backstage.locator("#waiting")).to_have_text(re.compile("^[1-9]"))
        expect(backstage.locator("#stream li, #mail li")).to_have_count(0)
    finally:
        demo.control("start", "shop:relay")

    expect(page.locator("[aria-current=step]")).to_have_text("Delivered")
    expect(page.locator("#mailed")).to_be_visible()
    # These lines exist only in the page, so it was never reloaded.
    expect(page.locator("#events li")).to_contain_text([f"#{seq} shop.order.updated" for seq in (2, 3, 4, 5)])
    expect(backstage.locator("#stream li")).to_have_count(5)
    expect(backstage.locator("#stream li").last).to_contain_text(re.compile(r"created.*45\.00", re.DOTALL))
    expect(backstage.locator("#mail li")).to_contain_text(["2 x Fern, €33.00"])
    expect(backstage.locator("#mail li")).to_have_count(1)


def test_pages_fit_a_phone_and_the_login_opens_the_admin(page, demo):
    page.set_viewport_size({"width": 340, "height": 700})
    log_in(page, demo, "/")
    add_to_cart(page, "Rubber plant")
    for path in ["/", "/cart/", "/orders/", "/tour/limits/", "/tour/sessions/", "/tour/outbox/"]:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 340, path
    page.goto("/admin/shop/product/")
    expect(page.get_by_role("link", name="Cactus")).to_be_visible()
    page.goto("/admin/django_redisops/dashboard/")
    expect(page.locator("#content")).to_contain_text("warehouse")


def test_strangers_see_no_orders_mail_or_visits(demo):
    with httpx.Client(base_url=demo.url, trust_env=False, timeout=30) as client:
        for path in ["/orders/1/", "/orders/1/token/", "/tour/outbox/panel/"]:
            assert client.get(path).headers["Location"].startswith("/login/")
        assert client.get("/tour/visits/1/").status_code == 403


def test_supervisord_restarts_a_killed_relay(demo):
    before = eventually(lambda: (pids := demo.pids()).keys() == PROGRAMS and pids)
    log = demo.var / "relay.log"
    eventually(lambda: " started: " in log.read_text().splitlines()[-1], explain=log.read_text)
    starts = log.read_text().count(" started: ")
    os.kill(before["shop:relay"], signal.SIGKILL)

    eventually(lambda: log.read_text().count(" started: ") == starts + 1, 60)
    after = eventually(lambda: (pids := demo.pids()).keys() == PROGRAMS and pids)
    assert {name for name in PROGRAMS if after[name] != before[name]} == {"shop:relay"}


def test_a_second_demo_in_the_same_folder_is_refused(demo):
    second = subprocess.run(demo.command, env=demo.environment, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1
    assert "already running" in second.stderr
    assert httpx.get(demo.url, trust_env=False, timeout=30).status_code == 200


def stop_and_check(demo, number):
    family = demo.descendants()
    assert len(family) > len(PROGRAMS)
    os.killpg(demo.process.pid, number)  # As a terminal does.
    assert demo.process.wait(90) == 0
    assert not family & parents_by_pid().keys()
    assert "SIGKILL" not in (demo.var / "supervisord.log").read_text().partition("received SIGTERM")[2]


def test_ctrl_c_leaves_nothing_running_and_the_next_run_carries_on(page, demo):
    """This ends the shared demo, so it comes last."""
    log_in(page, demo, "/")
    add_to_cart(page, "Tulips")
    page.get_by_role("button", name="Place the order").click()
    expect(page.locator("#connection")).to_have_text("Live")  # An open stream must not hold up the stop.
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
    stop_and_check(demo, signal.SIGINT)
    assert not [log.name for log in demo.var.glob("*.log") if "Traceback" in log.read_text()]

    # A server that has the port, and that the environment names, is left alone.
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        names = ["REDIS_URL", "SHOP_REDIS_URL", "SHOP_BROKER_URL", "CELERY_BROKER_URL"]
        with Demo(demo.var, port, **dict.fromkeys(names, f"redis://127.0.0.1:{port}/0")) as again:
            assert again.password == demo.password
            orders = httpx.get(f"{again.url}/orders/", cookies=cookies, trust_env=False, timeout=30)
            assert "€9.50" in orders.text
            stop_and_check(again, signal.SIGTERM)
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
