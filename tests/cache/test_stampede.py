import asyncio
import threading
import time

import pytest

from django_redisops.cache import stampede
from tests.support.waiting import eventually, in_parallel

pytestmark = pytest.mark.usefixtures("either_store")


@pytest.mark.parametrize("value", ["report", None, 0])
def test_fifty_cold_callers_compute_once(cache, value):
    computed, started = [], []

    def compute():
        computed.append(1)
        eventually(lambda: len(started) == 50)
        return value

    def call(index):
        started.append(index)
        return cache.get_or_set("k", compute)

    assert in_parallel(call, 50) == [value] * 50
    assert (computed, cache.get("k", "missing")) == ([1], value)


def test_fifty_cold_tasks_compute_once(cache):
    computed = []

    async def compute():
        computed.append(1)
        await asyncio.sleep(0.05)
        return 7

    async def call():
        return await asyncio.gather(*(cache.aget_or_set("k", lambda: compute()) for _ in range(50)))

    assert (asyncio.run(call()), computed) == ([7] * 50, [1])


def test_another_takes_over_from_a_killed_computation(cache, processes):
    child = processes.python("""
import time
from django.core.cache import cache
from django_redisops.cache import stampede
stampede.LEASE = 0.5
cache.get_or_set("k", lambda: (print("computing"), time.sleep(60)))
""")
    eventually(lambda: "computing" in child.output, explain=lambda: child.output)
    computed = []
    threading.Timer(0.1, child.kill).start()
    started = time.monotonic()
    assert in_parallel(lambda _: cache.get_or_set("k", lambda: computed.append(1) or 7), 5) == [7] * 5
    assert (computed, child.wait()) == ([1], -9)
    assert time.monotonic() - started < 20


def test_a_computation_may_outlast_the_lease(cache, monkeypatch):
    monkeypatch.setattr(stampede, "LEASE", 0.9)
    computed = []
    in_parallel(lambda _: cache.get_or_set("k", lambda: computed.append(1) or time.sleep(1.2)), 2)
    assert computed == [1]


def test_an_error_is_not_cached_and_frees_the_lock(cache, monkeypatch):
    monkeypatch.setattr(stampede, "LEASE", 60)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_set("k", lambda: 1 / 0)
    started = time.monotonic()
    assert cache.get_or_set("k", lambda: 1) == 1
    assert time.monotonic() - started < 20


def test_a_waiter_that_runs_out_of_patience_computes_for_itself(make_cache):
    cache = make_cache(OPTIONS={"STAMPEDE_WAIT": 0.05})

    def stuck():
        assert in_parallel(lambda _: cache.get_or_set("k", lambda: "impatient"), 1) == ["impatient"]
        return "late"

    assert cache.get_or_set("k", stuck) == "impatient"


def test_a_caller_never_waits_for_itself(cache):
    async def computing():
        await asyncio.sleep(0.2)
        return 1

    async def block_the_loop():
        task = asyncio.create_task(cache.aget_or_set("loop", computing))
        await asyncio.sleep(0.1)
        return cache.get_or_set("loop", lambda: 1), await task

    started = time.monotonic()
    assert cache.get_or_set("k", lambda: cache.get_or_set("k", lambda: 1)) == 1
    assert asyncio.run(block_the_loop()) == (1, 1)
    assert time.monotonic() - started < 20
