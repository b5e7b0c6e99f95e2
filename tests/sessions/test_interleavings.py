"""Races whose window is a single round trip."""

from importlib import import_module

import pytest
from django.contrib import auth
from django.contrib.sessions.backends.base import CreateError

from django_redisops.core import run
from django_redisops.exceptions import LockTimeout
from django_redisops.locks.line import give_up
from django_redisops.sessions import SessionStore, end_sessions, sessions_for, users
from django_redisops.sessions.record import Record
from tests.sessions.actions import read
from tests.support.waiting import eventually


def locked(browser):
    record = Record(browser.cookie)
    run(record.lock_and_read(shares_loop=False))
    return record


def test_creating_never_replaces_a_session(browser):
    with pytest.raises(CreateError):
        SessionStore(browser.cookie).save(must_create=True)
    assert browser.stored == {"n": 0}


def test_a_newcomer_does_not_overtake_a_waiter_when_a_lease_ends(browser, configure):
    configure(SESSION_LOCK_WAIT=0)
    _, lock, waiters = browser.keys
    with browser.redis.pubsub() as waiter:
        waiter.ssubscribe(f"{lock}:waiter")
        eventually(lambda: browser.redis.spublish(f"{lock}:waiter", 0))
        browser.redis.zadd(waiters, {"waiter": 1})
        with pytest.raises(LockTimeout):
            locked(browser)


def test_a_retirement_that_is_sent_again_is_no_conflict(browser):
    record = locked(browser)
    record.tombstone().perform(None)  # Its reply was lost.
    assert run(record.retire())


def test_a_release_that_arrives_late_does_not_free_the_next_hold(browser):
    record = locked(browser)
    first_token = record.token
    run(record.unlock())
    run(record.lock_and_read(shares_loop=False))
    run(give_up(browser.keys[1], first_token))
    assert browser.is_locked


def test_a_session_that_changes_its_key_while_being_ended_is_ended(monkeypatch):
    store = SessionStore()
    store[auth.SESSION_KEY] = "7"
    store.save()
    finding, pending = users._finding, [store.cycle_key]

    def find_then_cycle(user_id):
        found = yield from finding(user_id)
        if pending:
            pending.pop()()
        return found

    monkeypatch.setattr(users, "_finding", find_then_cycle)
    assert end_sessions(7) == 1
    assert sessions_for(7) == []


def test_an_old_copy_that_was_read_before_a_logout_is_not_imported_after_it(browser, configure, monkeypatch):
    configure(SESSION_FALLBACK_ENGINE="django.contrib.sessions.backends.cache")
    engine = import_module("django.contrib.sessions.backends.cache").SessionStore
    old = engine()
    old["n"] = 1
    old.save()
    browser.cookie = old.session_key
    load, pending = engine.load, [lambda request: (read(request), request.session.flush())]

    def load_then_log_out(self):
        data = load(self)
        if pending:
            assert browser.start(pending.pop()).result().json() == [1, None]
        return data

    monkeypatch.setattr(engine, "load", load_then_log_out)
    assert browser.request(read).json() is None
    assert browser.stored == {}
