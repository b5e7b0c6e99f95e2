"""Leaving another engine. The "old server" is that engine's own store."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.contrib import auth
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.test import Client
from django.utils import timezone

from django_redisops.sessions import end_sessions, sessions_for
from tests.sessions.actions import increment, read

pytestmark = pytest.mark.django_db(transaction=True)
STORED = ["db", "cached_db", "cache", "file"]
stored_engines = pytest.mark.parametrize("engine", STORED, indirect=True)


@pytest.fixture(params=[*STORED, "signed_cookies"])
def engine(request, configure, settings, tmp_path):
    name = f"django.contrib.sessions.backends.{request.param}"
    settings.SESSION_FILE_PATH = str(tmp_path)
    configure(SESSION_FALLBACK_ENGINE=name)
    return import_module(name).SessionStore


@pytest.fixture
def user(engine, browser):
    """A user who logged in before the switch."""
    user = User.objects.create_user("early")
    old = engine()
    old.update(
        {
            "n": 0,
            auth.SESSION_KEY: str(user.pk),
            auth.BACKEND_SESSION_KEY: "django.contrib.auth.backends.ModelBackend",
            auth.HASH_SESSION_KEY: user.get_session_auth_hash(),
        }
    )
    old.save()
    browser.cookie = old.session_key
    return user


def whoami(browser):
    return browser.request(path="/whoami").content


def test_a_session_moves_over_on_first_use(browser, user, configure):
    assert whoami(browser) == b"early"
    configure(SESSION_FALLBACK_ENGINE=None)
    assert whoami(browser) == b"early"
    assert len(sessions_for(user)) == 1


def test_parallel_first_requests_lose_nothing(browser, user):
    responses = [browser.start(increment) for _ in range(10)]
    assert sorted(response.result().json() for response in responses) == list(range(1, 11))


@pytest.mark.parametrize(
    "ending", ["logout", "flush unread", "expiry", "end_sessions", "end_sessions unread"]
)
def test_an_ended_session_is_not_imported_again(browser, user, ending):
    if not ending.endswith("unread"):
        assert whoami(browser) == b"early"
    if ending == "logout":
        browser.request(auth.logout)
    elif ending == "flush unread":
        browser.request(lambda request: request.session.flush())
    elif ending == "expiry":
        browser.redis.delete(browser.keys[0])
    else:
        end_sessions(user)
    assert whoami(browser) == b""


@stored_engines
def test_old_and_new_servers_see_each_others_writes_and_logouts(browser, user, engine):
    assert browser.request(increment).json() == 1
    old = engine(browser.cookie)
    old["n"] += 1
    old.save()
    assert browser.request(increment).json() == 3
    engine(browser.cookie).flush()
    assert whoami(browser) == b""


@stored_engines
def test_a_login_and_logout_on_a_new_server_hold_on_an_old_one(user, engine):
    client = Client()
    cookie = client.get("/login", {"as": "early"}).cookies["sessionid"].value
    assert engine(cookie)[auth.SESSION_KEY] == str(user.pk)
    client.get("/do", **{"test.do": auth.logout})
    assert engine(cookie).load() == {}


def test_a_new_session_works_beside_any_old_engine(engine):
    client = Client()
    assert [client.get("/do", **{"test.do": increment}).json() for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("engine", ["cache"], indirect=True)
def test_a_pickled_value_does_not_cost_the_login(browser, user, engine, caplog):
    old = engine(browser.cookie)
    old["seen"] = {1, 2}
    old.save()
    assert (whoami(browser), browser.request(read).json()) == (b"early", 0)
    assert "'seen' is not imported" in caplog.text


@stored_engines
def test_a_late_save_does_not_undo_a_logout_on_an_old_server(browser, user, engine):
    finish = browser.pause_after_reading(increment)
    engine(browser.cookie).flush()
    assert (finish().status_code, whoami(browser), engine(browser.cookie).load()) == (409, b"", {})


@pytest.mark.parametrize("engine", ["db"], indirect=True)
def test_reading_keeps_the_old_copy_from_expiring(browser, user):
    Session.objects.update(expire_date=timezone.now() + timedelta(minutes=1))
    assert whoami(browser) == whoami(browser) == b"early"
    assert Session.objects.get().expire_date > timezone.now() + timedelta(days=1)
