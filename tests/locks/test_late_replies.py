"""A holder never believes in a lease that Redis has ended, however late or lost a reply is."""

import asyncio

import pytest

from django_redisops.core import key_prefix, run
from django_redisops.exceptions import RedisUnavailable
from django_redisops.locks import Lock, LockLost
from django_redisops.locks.stores import RedisLockStore
from tests.support.stepping import run_with_late_reply
from tests.support.waiting import eventually


@pytest.fixture
def until_free(raw_redis):
    return lambda: eventually(lambda: not raw_redis.exists(f"{key_prefix()}lock:{{a}}"))


def lose_the_reply():
    raise RedisUnavailable("The reply was lost.")


def test_a_lease_counts_from_the_asking(until_free):
    lock = Lock("a", lease=0.1)
    assert run_with_late_reply(lock.acquiring(), until_free)
    assert not lock.held


def test_an_extension_counts_from_the_asking(until_free):
    lock = Lock("a")
    lock.acquire()
    run_with_late_reply(lock.extending(0.1), until_free)
    assert not lock.held


def test_an_extension_without_a_reply_may_have_shortened_the_lease(until_free):
    lock = Lock("a", lease=600)
    lock.acquire()
    with pytest.raises(RedisUnavailable):
        run_with_late_reply(lock.extending(0.05), lose_the_reply)
    until_free()
    assert not lock.held


def test_a_late_release_without_a_reply_is_a_lost_lock(until_free):
    lock = Lock("a", lease=0.05)
    lock.acquire()
    until_free()
    with pytest.raises(LockLost):
        run_with_late_reply(lock.releasing(), lose_the_reply)


def test_a_release_that_is_cancelled_before_it_is_sent_is_made_up_for(until_free):
    lock = Lock("a", lease=600)
    lock.acquire()
    releasing = lock.releasing()
    next(releasing)
    with pytest.raises(asyncio.CancelledError):
        releasing.throw(asyncio.CancelledError())
    until_free()


def test_renewal_goes_on_after_a_failure(monkeypatch):
    extend, tries = RedisLockStore.extend, []

    def fail_once(*arguments):
        tries.append(arguments)
        return lose_the_reply() if len(tries) == 1 else extend(*arguments)

    monkeypatch.setattr(RedisLockStore, "extend", fail_once)
    lock = Lock("a", lease=0.15, renew=True)
    lock.acquire()
    eventually(lambda: len(tries) > 1)
    run(lock.releasing(quietly=True))  # On a loaded machine, so short a lease may have ended.
