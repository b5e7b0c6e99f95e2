import pickle
from datetime import timedelta
from http.cookies import Morsel

import pytest
from django.utils import timezone

from tests.sessions.actions import increment, read


def expire(value):
    return lambda request: request.session.set_expiry(value)


def lifetimes(browser, response):
    return browser.redis.ttl(browser.keys[0]), response.cookies["sessionid"]["max-age"]


@pytest.mark.parametrize(("action", "path"), [(read, "/do"), (increment, "/do"), (read, "/readonly")])
def test_data_and_cookie_last_two_hours_from_the_last_activity(browser, action, path):
    browser.redis.expire(browser.keys[0], 60)
    response = browser.request(action, path)
    assert lifetimes(browser, response) == (pytest.approx(7200, abs=10), 7200)
    assert response["Vary"] == "Cookie"
    assert response.cookies["sessionid"]["httponly"] is True


def test_the_project_may_choose_the_age(settings, request):
    settings.SESSION_COOKIE_AGE = 1_209_600  # Also when it chooses Django's default.
    browser = request.getfixturevalue("browser")
    assert lifetimes(browser, browser.request(read)) == (pytest.approx(1_209_600, abs=10), 1_209_600)


def test_a_changed_age_applies_to_sessions_that_are_only_read(browser, settings):
    settings.SESSION_COOKIE_AGE = 600
    assert lifetimes(browser, browser.request(read)) == (pytest.approx(600, abs=10), 600)


def test_seconds_count_from_the_last_activity(browser):
    browser.request(expire(300))
    browser.redis.expire(browser.keys[0], 60)
    assert lifetimes(browser, browser.request(read)) == (pytest.approx(300, abs=10), 300)


def test_zero_lasts_until_the_browser_closes(browser):
    assert lifetimes(browser, browser.request(expire(0))) == (pytest.approx(7200, abs=10), "")


def test_a_timedelta_is_a_fixed_moment(browser):
    assert lifetimes(browser, browser.request(expire(timedelta(days=1)))) == pytest.approx(
        (86400, 86400), abs=10
    )
    browser.redis.expire(browser.keys[0], 60)
    browser.request(read)
    assert browser.redis.ttl(browser.keys[0]) <= 60


def test_a_past_date_ends_the_session(browser):
    response = browser.request(expire(timezone.now() - timedelta(days=1)))
    assert response.status_code == 200
    assert response.cookies["sessionid"]["max-age"] <= 0
    assert (browser.stored, browser.is_locked) == ({}, False)


def test_save_every_request_renews_an_untouched_session_without_waiting(browser, settings):
    settings.SESSION_SAVE_EVERY_REQUEST = True
    browser.pause_after_reading()
    browser.redis.expire(browser.keys[0], 60)
    assert lifetimes(browser, browser.request(lambda request: None)) == (pytest.approx(7200, abs=10), 7200)


@pytest.mark.parametrize("every_request", [False, True])
def test_a_change_in_place_is_saved_only_with_save_every_request(browser, settings, every_request):
    settings.SESSION_SAVE_EVERY_REQUEST = every_request
    browser.request(lambda request: request.session.update({"cart": []}))
    browser.request(lambda request: request.session["cart"].append("tea"))
    assert browser.stored["cart"] == ["tea"] * every_request


def test_the_cookie_reads_as_djangos_does_and_can_still_be_changed(browser, settings):
    settings.SESSION_COOKIE_SECURE, settings.SESSION_COOKIE_DOMAIN = True, "shop.example"
    cookie = browser.request(read).cookies["sessionid"]
    assert cookie.OutputString() == Morsel.OutputString(cookie)
    assert f"sessionid={browser.cookie}; Domain=shop.example; expires=" in cookie.output()
    assert pickle.loads(pickle.dumps(cookie)).output() == cookie.output()
    cookie["samesite"] = "None"
    assert cookie.output().endswith("SameSite=None; Secure")
