"""Each action of the dashboard, in Chromium."""

import pytest
from django.contrib.auth.models import User
from django.test import Client
from playwright.sync_api import expect

from django_redisops.queues import DeadLetters, consumers
from django_redisops.ratelimit import Limiter
from django_redisops.sessions import sessions_for
from tests.ops.support import bury, reject, working

pytestmark = pytest.mark.parametrize("store", ["sql"])

MARKUP = "<img src=x onerror=\"throw Error('ran')\">"


def press(within, label, outcome):
    within.get_by_role("button", name=label, exact=True).click()
    expect(getattr(within, "page", within).locator(".messagelist")).to_contain_text(outcome, timeout=30_000)


def test_dead_letters_are_read_retried_and_discarded(visit, page, declare):
    queue = declare(handler=reject)
    bury(queue, "timeout 1", "timeout 2", "timeout 3", *[MARKUP] * 6)
    hosts = set()
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].partition(":")[0]))
    visit()
    expect(page.get_by_text("The queue 'work' has 9 dead letters.")).to_be_visible()
    page.get_by_role("link", name="Dead letters").first.click()
    timeouts = page.get_by_role("row").filter(has_text="timeout")
    timeouts.locator("summary").click()
    expect(timeouts.locator("pre")).to_contain_text("in reject")
    press(timeouts, "Retry", "Retried 3 dead letters.")

    expect(page.locator("summary")).to_contain_text(MARKUP)
    page.get_by_role("link", name="6", exact=True).click()
    press(page, "Retry selected", "No dead letters were selected")
    page.get_by_role("checkbox").first.check()
    press(page, "Retry selected", "Retried 1 dead letter.")
    page.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Discard selected").click()
    page.get_by_role("link", name="No, take me back").click()
    expect(page.get_by_role("checkbox")).to_have_count(5)

    page.locator("#content tbody th a").first.click()
    page.get_by_role("button", name="Discard").click()
    press(page, "Yes, discard", "Discarded 1 dead letter.")
    press(page, "Retry all", "Retried 4 dead letters.")
    assert (queue.depth(), DeadLetters(queue).count(), hosts) == (8, 0, {"127.0.0.1"})


def test_workers_are_paused_throttled_and_resumed(visit, page, declare):
    with working(consumers([declare()])) as worker:
        (lane,) = worker.lanes["queues"]
        visit("workers/")
        row, control = page.get_by_role("row").filter(has_text=worker.id).first, page.locator("#control")
        press(row, "Pause", "Paused the worker")
        assert lane.paused
        expect(row).to_contain_text("paused")
        press(row, "Resume", "Resumed the worker")
        assert not lane.paused

        control.get_by_role("combobox").select_option("role:queues")
        control.get_by_role("textbox").fill("2.5")
        control.get_by_role("textbox").press("Enter")
        expect(row).to_contain_text("running, at most 2.5/s", timeout=30_000)
        press(control, "Pause", "Paused all workers")
        assert (lane.paused, lane.throttle.rate) == (True, 2.5)
        press(page.locator("#directives tbody tr").first, "Lift", "Resumed all workers")
        press(page.locator("#directives"), "Lift", "Changed the throttle")
        assert (lane.paused, lane.throttle) == (False, None)


def test_a_caller_is_reset_and_a_user_logged_out(visit, page, store):
    limiter = Limiter("exports", "1/d", algorithm="bucket")
    assert [limiter.hit(MARKUP).allowed for _ in range(2)] == [True, False]
    visit("limits/")
    press(page.get_by_role("row").filter(has_text=MARKUP), "Reset", "full budget")
    assert limiter.hit(MARKUP).allowed

    user = User.objects.create(username="ada")
    for client in (Client(), Client()):
        client.force_login(user)
        client.get("/admin/")
    visit("users/")
    expect(page.get_by_role("link", name="ada")).to_be_visible()
    page.get_by_label("Find a user").fill(" ADA")
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("heading", name="Found: 1")).to_be_visible()
    page.get_by_role("link", name="ada").click()
    press(page, "End all sessions", "Ended 2 sessions of ada.")
    assert sessions_for(user) == []
