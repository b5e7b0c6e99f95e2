import sys
import threading

import pytest
from django.db import connection
from django.http import HttpResponse, StreamingHttpResponse
from django.test import Client

from django_redisops import signals
from django_redisops.core import key_prefix
from django_redisops.sessions import SessionConflict, SessionStore
from tests.sessions.actions import increment, put, read
from tests.support.waiting import eventually


def reads_session(get_response):
    def middleware(request):
        request.session.get("n")
        return get_response(request)

    return middleware


def test_parallel_increments_all_count(browser):
    responses = [browser.start(increment) for _ in range(26)]
    assert sorted(response.result().json() for response in responses) == list(range(1, 27))
    assert browser.stored == {"n": 26}


def test_waiters_take_the_session_in_order_of_arrival(browser):
    finish = browser.pause_after_reading()
    responses = []
    for position in range(1, 7):
        responses.append(browser.start(increment))
        browser.wait_for_waiters(position)
    finish()
    assert [response.result(timeout=4).json() for response in responses] == [1, 2, 3, 4, 5, 6]


def test_the_lease_is_thirty_seconds(browser):
    assert (
        20_000
        < browser.request(lambda request: read(request) + browser.redis.pttl(browser.keys[1])).json()
        <= 30_000
    )


def fail(request):
    raise ValueError


@pytest.mark.parametrize(
    ("ending", "status", "saved"),
    [
        (fail, 500, 0),
        (lambda request: HttpResponse(status=502), 502, 0),
        (lambda request: HttpResponse(status=404), 404, 1),
    ],
)
def test_the_lock_is_freed_whatever_the_view_did(browser, ending, status, saved):
    response = browser.request(lambda request: increment(request) and ending(request))
    assert (response.status_code, browser.is_locked, browser.stored) == (status, False, {"n": saved})


def test_the_lock_is_freed_after_a_read_an_exit_or_a_value_that_cannot_be_saved(browser):
    assert browser.request(read).json() == 0
    assert not browser.is_locked
    with pytest.raises(SystemExit):
        browser.request(lambda request: sys.exit(read(request)))
    assert not browser.is_locked
    assert browser.request(put(n={1})).status_code == 500
    assert (browser.is_locked, browser.stored) == (False, {"n": 0})


def test_a_request_that_leaves_the_session_alone_does_not_wait(browser):
    browser.pause_after_reading()
    response = browser.request(lambda request: "public")
    assert (response.status_code, response.cookies, response.has_header("Vary")) == (200, {}, False)


@pytest.mark.parametrize("in_middleware", [False, True])
def test_a_long_wait_is_a_503(browser, configure, settings, in_middleware):
    configure(SESSION_LOCK_WAIT="0.05")
    if in_middleware:
        settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.reads_session"]
    browser.pause_after_reading()
    response = browser.request(increment)
    assert (response.status_code, response["Retry-After"], response.cookies) == (503, "1", {})
    assert response.exc_info is None  # Not reported as a crash.


def test_too_many_waiters_are_turned_away_and_others_are_served(browser):
    finish = browser.pause_after_reading()
    responses = [browser.start(increment) for _ in range(50)]
    eventually(lambda: sum(response.done() for response in responses) == 18)
    assert Client().get("/do", **{"test.do": increment}).json() == 1
    finish()
    assert sorted(response.result().status_code for response in responses) == [200] * 32 + [503] * 18
    assert browser.stored == {"n": 32}


def test_a_writer_whose_lease_ended_does_not_overwrite_a_newer_session(browser, configure):
    configure(SESSION_LOCK_LEASE=0.05)
    conflicts = []

    def listen(request, **kwargs):
        conflicts.append(request.path)

    signals.session_conflict.connect(listen)
    finish = browser.pause_after_reading(put(n="stale"))
    assert browser.request(put(n="newer")).status_code == 200
    response = finish()
    assert (response.status_code, response.cookies, browser.stored) == (409, {}, {"n": "newer"})
    assert conflicts == ["/do"]


def test_a_writer_whose_lease_ended_yields_to_the_new_holder(browser, configure):
    configure(SESSION_LOCK_LEASE=0.05)
    finish_stale = browser.pause_after_reading(put(n="stale"))
    configure(SESSION_LOCK_LEASE=30)
    finish_holder = browser.pause_after_reading(increment)
    assert finish_stale().status_code == 409
    assert browser.is_locked
    assert finish_holder().json() == 1


def test_a_late_writer_saves_if_nobody_came_between(browser, configure):
    configure(SESSION_LOCK_LEASE=0.05)
    finish = browser.pause_after_reading(increment)
    eventually(lambda: not browser.is_locked)
    assert (finish().status_code, browser.stored) == (200, {"n": 1})


@pytest.mark.parametrize("ending", [read, put(n=0)])
def test_a_late_response_that_changed_nothing_stands(browser, configure, ending):
    configure(SESSION_LOCK_LEASE=0.05)
    finish = browser.pause_after_reading(ending)
    browser.request(increment)
    assert (finish().status_code, browser.stored) == (200, {"n": 1})


def test_an_explicit_save_keeps_the_lock(browser):
    def action(request):
        increment(request)
        request.session.save()
        seen = [browser.stored, browser.is_locked]
        increment(request)
        return seen

    assert browser.request(action).json() == [{"n": 1}, True]
    assert (browser.stored, browser.is_locked) == ({"n": 2}, False)


def test_clear_waits_its_turn(browser):
    finish = browser.pause_after_reading(increment)
    clearing = browser.start(lambda request: request.session.clear())
    browser.wait_for_waiters(1)
    assert (finish().status_code, clearing.result().status_code, browser.stored) == (200, 200, {})


def test_release_saves_and_later_changes_are_merged(browser):
    def action(request):
        request.session.update({"n": 1, "temporary": True})
        request.session.release()
        assert browser.request(increment).json() == 2
        request.session["late"] = True
        del request.session["temporary"]

    assert browser.request(action).status_code == 200
    assert (browser.stored, browser.is_locked) == ({"n": 2, "late": True}, False)


def test_a_streaming_body_holds_no_lock(browser):
    def body(request):
        yield f"{browser.is_locked} {request.session['n']} {browser.is_locked}"

    for before in (increment, lambda request: True):
        response = browser.request(
            lambda request, before=before: before(request) and StreamingHttpResponse(body(request))
        )
        assert b"".join(response.streaming_content) == b"False 1 False"


@pytest.mark.parametrize(
    ("rules", "path"), [([], "/readonly"), (["get"], "/do"), ("HEAD, do", "/do"), (["/do"], "/do")]
)
@pytest.mark.parametrize("in_middleware", [False, True])
def test_readonly_requests_run_in_parallel(browser, configure, settings, rules, path, in_middleware):
    configure(SESSION_READONLY=rules)
    if in_middleware:
        settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.reads_session"]
    everyone = threading.Barrier(12, timeout=8)
    responses = [browser.start(lambda request: [read(request), everyone.wait()], path) for _ in range(12)]
    assert [response.result().status_code for response in responses] == [200] * 12


def test_posts_lose_nothing_among_readonly_gets_that_write(browser, configure):
    configure(SESSION_READONLY=["GET"])
    responses = [browser.start(increment, method="post") for _ in range(12)]
    responses += [browser.start(put(**{f"get{number}": True})) for number in range(12)]
    assert {response.result().status_code for response in responses} == {200}
    assert browser.stored == {"n": 12} | {f"get{number}": True for number in range(12)}


def test_a_readonly_write_applies_only_its_changed_keys(browser):
    browser.request(put(cart=[], flag=1))

    def change(request):
        request.session["cart"].append("tea")
        request.session["flag"] = True

    finish = browser.pause_after_reading(change, "/readonly")
    browser.request(increment)
    assert finish().status_code == 200
    assert browser.stored == {"n": 1, "cart": ["tea"], "flag": True}
    assert browser.stored["flag"] is True


@pytest.mark.django_db(transaction=True)
def test_under_atomic_requests_waiting_holds_no_transaction(browser, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    entered = []
    finish = browser.pause_after_reading(increment)
    waiting = browser.start(lambda request: entered.append(connection.in_atomic_block) or increment(request))
    browser.wait_for_waiters(1)
    assert entered == []
    finish()
    assert (waiting.result().json(), entered) == (2, [True])


def test_a_store_outside_a_request_holds_no_lock_and_overwrites_nothing(browser):
    first, second = SessionStore(browser.cookie), SessionStore(browser.cookie)
    first["n"], second["n"] = "first", "second"
    assert not browser.is_locked
    first.save()
    second.load()
    with pytest.raises(SessionConflict):
        second.save()
    assert browser.stored == {"n": "first"}


@pytest.mark.parametrize("cookie", ["{a}:{b}:lock", "a" * 32, "short", "*" * 4000, "é" * 32])
def test_a_strange_cookie_gives_a_fresh_session_and_makes_no_key(browser, cookie):
    before = browser.redis.keys(key_prefix() + "*")
    browser.cookie = cookie
    response = browser.request(
        lambda request: [read(request), browser.redis.keys(key_prefix() + "*") == before]
    )
    assert (response.json(), response.cookies["sessionid"].value) == ([None, True], "")
    response = browser.request(increment)
    assert response.json() == 1
    assert response.cookies["sessionid"].value not in ("", cookie)


def test_redis_never_sees_the_cookie(own_redis, browser):
    with browser.redis.monitor() as monitor:
        browser.request(increment)
        browser.redis.echo("done")
        seen = [entry["command"] for entry in iter_until_done(monitor)]
    assert any("HSET" in command for command in seen)
    assert not any(browser.cookie in command for command in seen)


def iter_until_done(monitor):
    while "done" not in (entry := monitor.next_command())["command"]:
        yield entry


def test_a_merge_keeps_the_values_that_the_view_holds(browser):
    browser.request(put(cart=[]))

    def action(request):
        cart = request.session["cart"]
        request.session.save()
        cart.append("tea")
        request.session.modified = True

    browser.request(action, "/readonly")
    assert browser.stored["cart"] == ["tea"]


@pytest.mark.django_db(transaction=True)
def test_a_public_response_does_not_carry_the_cookie(browser, monkeypatch):
    public = HttpResponse(headers={"Cache-Control": "public, max-age=60"})
    assert browser.request(lambda request: read(request) or public).cookies == {}
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert (browser.request(lambda request: "untouched").cookies, browser.is_locked) == ({}, False)


def test_a_burst_may_overrun_the_limit_of_waiters_up_to_a_point(browser, configure):
    configure(SESSION_LOCK_MAX_WAITERS=5)
    finish = browser.pause_after_reading()
    browser.redis.pexpire(
        browser.keys[1], 60_000
    )  # However slowly the test runs, the holder has only just begun.
    responses = [browser.start(increment) for _ in range(25)]
    eventually(lambda: sum(response.done() for response in responses) == 5)
    finish()
    assert sorted(response.result().status_code for response in responses) == [200] * 20 + [503] * 5
