"""Waiting, hand-off and faults, in Redis."""

import asyncio
import contextlib
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_redisops.core import get_server, key_prefix
from django_redisops.exceptions import RedisUnavailable
from django_redisops.locks import Lock, LockLost
from django_redisops.locks.line import LONGEST_SLEEP
from tests.support.proxy import LossyProxy
from tests.support.topologies import ask
from tests.support.waiting import eventually, wait_for_recovery

WAIT_FOR_A = "from django_redisops.locks import Lock; Lock('a', wait=60).acquire()"


@pytest.fixture
def in_line(raw_redis):
    def wait_until(count):
        eventually(lambda: raw_redis.zcard(key_prefix() + "lock:{a}:waiters") == count)

    return wait_until


def test_waiters_are_served_in_order_without_polling(in_line):
    order = []

    def wait(number):
        with Lock("a", wait=60):
            order.append(number)

    with ThreadPoolExecutor(8) as threads, Lock("a"):
        for number in range(8):
            threads.submit(wait, number)
            in_line(number + 1)
        before = get_server().round_trips
        time.sleep(0.5)
        assert get_server().round_trips == before
    assert order == list(range(8))


def test_a_newcomer_does_not_jump_the_line(processes, in_line):
    with Lock("a"):
        waiter = processes.python(WAIT_FOR_A)
        in_line(1)
        waiter.send_signal(signal.SIGSTOP)
    assert not Lock("a").acquire(wait=0)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_waiter_does_not_hold_up_the_next(processes, shared_redis, in_line, fate):
    with ThreadPoolExecutor(1) as thread:
        with Lock("a"):
            first = processes.python(WAIT_FOR_A)
            in_line(1)
            second = thread.submit(Lock("a").acquire, 60)
            in_line(2)
            first.send_signal(fate)
            if fate == signal.SIGKILL:
                eventually(
                    lambda: sum(len(ask(node, "PUBSUB", "SHARDCHANNELS")) for node in shared_redis.nodes) == 1
                )
        assert second.result(timeout=0.45 if fate == signal.SIGKILL else LONGEST_SLEEP / 2)


def test_the_next_waiter_learns_of_a_short_lease_that_is_never_released(in_line):
    with ThreadPoolExecutor(2) as threads:
        with Lock("a"):
            threads.submit(Lock("a", lease=0.05).acquire)
            in_line(1)
            second = threads.submit(Lock("a").acquire)
            in_line(2)
        assert second.result(timeout=LONGEST_SLEEP / 2)


def test_a_waiter_that_gives_up_leaves_nothing(raw_redis):
    with Lock("a"):
        assert not Lock("a").acquire(wait=0.05)
    assert raw_redis.keys(key_prefix() + "*") == [(key_prefix() + "lock:{a}:fence").encode()]
    assert raw_redis.ttl(key_prefix() + "lock:{a}:fence") > 0


@pytest.mark.parametrize("contended", [False, True])
def test_cancelling_at_each_await_leaves_the_lock_free(raw_redis, contended):
    async def use():
        async with Lock("a"):
            pass

    async def cancel_after(turns):
        holder = Lock("a")
        assert await holder.aacquire(wait=5)
        if not contended:
            await holder.arelease()
        task = asyncio.create_task(use())
        for _ in range(turns):
            await asyncio.sleep(0)
            if holder.held and raw_redis.exists(key_prefix() + "lock:{a}:waiters"):
                holder.release()
        interrupted = task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        if holder.held:
            await holder.arelease()
        assert all(raw_redis.pttl(key) != -1 for key in raw_redis.keys(key_prefix() + "*"))
        return interrupted

    async def at_each_await():
        for turns in itertools.count():
            if not await cancel_after(turns):
                return turns

    assert asyncio.run(at_each_await()) > 2
    assert Lock("a").acquire(wait=5)


def test_the_fence_rises_after_redis_loses_its_data(own_redis, raw_redis):
    with Lock("a") as before:
        pass
    raw_redis.flushall()
    with Lock("a") as after:
        assert after.fence > before.fence


def test_the_fence_rises_though_the_clock_was_set_back(raw_redis):
    ahead = int((time.time() + 30) * 1e6)
    raw_redis.set(key_prefix() + "lock:{a}:fence", ahead)
    with Lock("a") as lock:
        assert lock.fence == ahead + 1


def test_with_memory_full_a_lock_is_released_but_not_taken(own_redis, raw_redis):
    with Lock("a") as lock:
        raw_redis.config_set("maxmemory", 1)
        lock.extend()
    assert not raw_redis.exists(key_prefix() + "lock:{a}")
    with pytest.raises(RedisUnavailable, match="memory"):
        Lock("b").acquire()


def test_an_acquire_that_timed_out_does_not_keep_the_lock(own_redis):
    with Lock("a"):
        pass
    with own_redis.frozen(), pytest.raises(RedisUnavailable):
        Lock("a", lease=600).acquire()
    assert Lock("a").acquire(wait=10)


def test_a_release_during_an_outage_is_made_up_for(own_redis):
    lock = Lock("a", lease=600)
    assert lock.acquire()
    with own_redis.stopped():
        lock.release()
        with pytest.raises(RedisUnavailable):
            Lock("b").acquire()  # An outage never selects local mode.
    wait_for_recovery()
    assert Lock("a").acquire(wait=10)


def test_a_lost_reply_does_not_lock_out_its_own_caller(own_redis, configure):
    with LossyProxy(own_redis.port) as proxy:
        configure(URL=proxy.url)
        with Lock("a"):
            pass
        proxy.drop_next_reply()
        assert Lock("a").acquire(wait=0)


def test_a_renewing_holder_learns_that_redis_lost_its_lock(own_redis, raw_redis):
    lock = Lock("a", lease=0.6, renew=True)
    assert lock.acquire()
    raw_redis.flushall()
    eventually(lambda: not lock.held)
    with pytest.raises(LockLost):
        lock.release()
