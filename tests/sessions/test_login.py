import asyncio

import pytest
from django.contrib import auth
from django.contrib.auth.models import User
from django.test import Client

from django_redisops.sessions import (
    SessionStore,
    aend_sessions,
    asessions_for,
    end_sessions,
    owners,
    sessions_for,
)
from django_redisops.sessions.keys import id_of, user_sessions_key
from tests.sessions.actions import increment, put, read

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def user():
    return User.objects.create_superuser("first", password="secret")


def log_in(user):
    return lambda request: auth.login(request, user)


def logged_in_client(user):
    client = Client()
    client.get("/login", {"as": user.username})
    return client


@pytest.mark.parametrize("path", ["/do", "/readonly"])
@pytest.mark.parametrize("late", [increment, lambda request: request.session.cycle_key()])
def test_a_late_request_does_not_undo_a_logout(browser, path, late):
    finish = browser.pause_after_reading(late, path)
    assert browser.request(lambda request: request.session.flush()).cookies["sessionid"].value == ""
    response = finish()
    assert (response.status_code, response.cookies) == (409, {})
    assert browser.redis.keys(browser.keys[0].partition("{")[0] + "*") == []


def test_a_late_reader_does_not_bring_the_cookie_back(browser):
    finish = browser.pause_after_reading(read)
    SessionStore(browser.cookie).delete()
    response = finish()
    assert (response.status_code, response.cookies) == (200, {})


@pytest.mark.parametrize("replaces_a_user", [False, True])
def test_requests_queued_behind_a_login_leave_its_cookie_alone(browser, user, replaces_a_user):
    if replaces_a_user:  # Django then flushes the session instead of cycling its key.
        browser.cookie = (
            browser.request(log_in(User.objects.create_user("second"))).cookies["sessionid"].value
        )
    finish = browser.pause_after_reading(log_in(user))
    queued = [browser.start(read), browser.start(increment), browser.start(path="/whoami")]
    browser.wait_for_waiters(3)
    new_cookie = finish().cookies["sessionid"].value
    reader, writer, whoami = (response.result(timeout=4) for response in queued)
    assert (reader.json(), writer.status_code, whoami.content) == (None, 409, b"")
    assert reader.cookies == writer.cookies == whoami.cookies == {}
    assert browser.stored == {}
    assert SessionStore(new_cookie)[auth.SESSION_KEY] == str(user.pk)


def test_a_login_keeps_the_data_and_leaves_a_short_tombstone(browser, user):
    new_cookie = browser.request(log_in(user)).cookies["sessionid"].value
    assert SessionStore(new_cookie)["n"] == 0
    assert 0 < browser.redis.ttl(browser.keys[0]) <= 15
    assert not SessionStore().exists(browser.cookie)
    assert browser.request(read).cookies == {}
    assert browser.request(lambda request: request.session.flush()).cookies == {}


def test_a_login_submitted_twice_logs_in(browser, user):
    browser.request(log_in(user))  # The browser dropped this response when the button was clicked again.
    browser.cookie = browser.request(log_in(user)).cookies["sessionid"].value
    assert browser.request(path="/whoami").content == b"first"


def test_a_readonly_login_carries_over_a_parallel_write(browser, user):
    finish = browser.pause_after_reading(log_in(user), "/readonly")
    browser.request(put(cart="tea"))
    assert SessionStore(finish().cookies["sessionid"].value)["cart"] == "tea"


def test_a_password_change_still_ends_sessions(user):
    client = logged_in_client(user)
    user.set_password("another")
    user.save()
    assert client.get("/whoami").content == b""


def test_the_test_clients_helpers_work_and_leave_no_lock(client, user, raw_redis):
    client.force_login(user)
    session = client.session
    session["n"] = 5
    session.save()
    assert client.get("/do", **{"test.do": increment}).json() == 6
    assert (client.session["n"], client.get("/whoami").content) == (6, b"first")
    assert raw_redis.keys("*:lock") == []
    client.logout()
    assert sessions_for(user) == []


@pytest.mark.not_on("pgbouncer", reason="Django's forms need the server-side cursors that are left on here.")
@pytest.mark.parametrize("csrf_in_session", [False, True])
def test_the_admin_works_unmodified(user, settings, csrf_in_session):
    settings.CSRF_USE_SESSIONS = csrf_in_session
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.csrf.CsrfViewMiddleware"]
    client = Client(enforce_csrf_checks=True)

    def submit(path, **fields):
        token = client.get(path).context["csrf_token"]
        return client.post(path, {"csrfmiddlewaretoken": str(token), **fields}, follow=True)

    assert (
        submit("/admin/login/?next=/admin/", username="first", password="secret").request["PATH_INFO"]
        == "/admin/"
    )
    assert b"added successfully" in submit("/admin/auth/group/add/", name="staff").content
    submit("/admin/password_change/", old_password="secret", new_password1="other", new_password2="other")
    assert client.get("/admin/").status_code == 200
    assert len(sessions_for(user)) == 1


def test_a_users_sessions_are_found_and_ended(user):
    clients = [logged_in_client(user) for _ in range(3)]
    bystander = logged_in_client(User.objects.create_user("second"))
    found = sessions_for(user)
    assert found == sorted(found, key=lambda info: info.expires_at, reverse=True)
    assert sorted(info.is_current(clients[0].session) for info in found) == [False, False, True]
    assert end_sessions(user, keep=clients[0].session) == 2
    assert [client.get("/whoami").content for client in clients] == [b"first", b"", b""]
    assert asyncio.run(aend_sessions(user.pk)) == 1
    assert asyncio.run(asessions_for(user)) == []
    assert bystander.get("/whoami").content == b"second"


def test_ending_sessions_waits_for_no_lock(browser, user):
    browser.cookie = browser.request(log_in(user)).cookies["sessionid"].value
    finish = browser.pause_after_reading(increment)
    assert end_sessions(user) == 1
    assert (finish().status_code, browser.stored) == (409, {})


def test_a_session_kept_alive_by_reading_stays_listed(user, raw_redis, monkeypatch):
    client = logged_in_client(user)
    raw_redis.delete(user_sessions_key(str(user.pk)))
    an_hour_on = owners.monotonic() + 3600
    monkeypatch.setattr(owners, "monotonic", lambda: an_hour_on)
    client.get("/whoami")
    assert raw_redis.ttl(user_sessions_key(str(user.pk))) > 7200
    assert end_sessions(user) == 1


@pytest.mark.parametrize("way", ["standalone", "5xx"])
def test_every_read_that_renews_a_session_keeps_it_listed(browser, user, way):
    browser.cookie = browser.request(log_in(user)).cookies["sessionid"].value
    browser.redis.delete(user_sessions_key(str(user.pk)))
    owners.forget(id_of(browser.cookie))
    if way == "standalone":
        SessionStore(browser.cookie).load()
    else:
        browser.request(lambda request: read(request) / 0)
    assert end_sessions(user) == 1


def test_a_late_request_leaves_the_cookie_of_a_change_of_user(browser, user):
    browser.cookie = browser.request(log_in(User.objects.create_user("second"))).cookies["sessionid"].value
    browser.request(log_in(user))
    assert browser.request(read).cookies == {}
