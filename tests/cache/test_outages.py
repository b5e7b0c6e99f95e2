import asyncio
import gc
import threading
import time
import tracemalloc

import pytest
import redis

from django_redisops.cache import stale
from django_redisops.core import get_server
from django_redisops.core.private_dir import local_directory
from django_redisops.exceptions import RedisUnavailable
from tests.support.waiting import eventually, wait_for_recovery


@pytest.fixture
def outage(own_redis):
    """Redis goes away, and comes back with all that it held."""

    class Outage:
        def __enter__(self):
            own_redis.stop()

        def __exit__(self, *error):
            own_redis.start()
            wait_for_recovery()

    return Outage()


@pytest.fixture
def no_sweeper(monkeypatch):
    monkeypatch.setattr(stale.StaleEntries, "_sweep", lambda self: None)


def test_what_each_call_answers(cache, outage):
    cache.set("k", 1)
    with outage:
        assert (cache.get("k", "miss"), cache.get_many(["k", "j"]), "k" in cache) == ("miss", {}, False)
        assert (cache.set("k", 2), cache.add("j", 2), cache.set_many({"j": 2})) == (False, False, ["j"])
        assert (cache.delete("k"), cache.touch("k"), cache.ttl("k"), cache.keys("*")) == (False, False, 0, [])
        assert (cache.get_or_set("k", lambda: 3), asyncio.run(cache.aget("k"))) == (3, None)
        with pytest.raises(RedisUnavailable):
            cache.incr("k")
        with pytest.raises(redis.ConnectionError) as caught:
            cache.sadd("tags", 1)
        assert isinstance(caught.value, RedisUnavailable)
        assert list(local_directory().rglob("*.entry")) == []  # An outage never selects local mode.


def test_only_the_first_reads_wait_for_a_paused_redis(cache, own_redis, configure):
    configure(TIMEOUT=0.3)
    cache.set("k", 1)
    before = get_server().round_trips
    with own_redis.frozen():
        assert [cache.get("k") for _ in range(100)] == [None] * 100
    assert get_server().round_trips - before == 3
    eventually(lambda: cache.get("k") == 1)


def test_failed_writes_are_deleted_without_further_calls(cache, outage, raw_redis):
    cache.set_many(dict.fromkeys(["set", "many", "deleted", "touched", "user:1", "added", "kept"], "old"))
    with outage:
        cache.set("set", "new")
        cache.set_many({"many": "new"})
        asyncio.run(cache.adelete("deleted"))
        cache.touch("touched", 1)
        cache.delete_pattern("user:*")
        cache.add("added", "new")
    eventually(
        lambda: sorted(raw_redis.keys()) == [cache.make_key(key).encode() for key in ("added", "kept")]
    )
    eventually(lambda: cache.get("kept") == "old")
    eventually(lambda: list(local_directory().glob("stale-*")) == [])


def test_nothing_stale_returns_before_the_sweep(cache, make_cache, outage, no_sweeper):
    twin = make_cache("twin", TIMEOUT=5)
    cache.set_many(dict.fromkeys("abcdefk", 1))
    with outage:
        cache.delete_many("abcdef")
    assert (twin.get("a"), cache.get_many("bk"), "c" in cache, cache.add("d", 2)) == (
        None,
        {"k": 1},
        False,
        True,
    )
    with pytest.raises(ValueError, match="not found"):
        cache.incr("e")
    assert sorted(cache.keys("*")) == ["d", "k"]
    with outage:
        cache.clear()
    assert cache.get("k") is None


def test_memory_is_bounded_however_many_writes_fail(cache, outage, raw_redis, monkeypatch):
    monkeypatch.setattr(stale, "MAX_BYTES", 50_000)
    cache.set_many({"first": "old", "last": "old"})
    raw_redis.set("foreign", 1)
    with outage:
        cache.delete("first")
        tracemalloc.start()
        for n in range(3000):
            cache.set(f"{n}{'x' * 1000}", 1)
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        cache.delete("last")
        assert kept < 500_000
        assert sum(path.stat().st_size for path in local_directory().glob("stale-*")) < 100_000
    assert cache.get_many(["first", "last"]) == {}
    eventually(lambda: raw_redis.keys() == [b"foreign"])
    eventually(lambda: cache.set("k", 1) and cache.get("k") == 1)


def test_steady_writes_do_not_hold_up_recovery(cache, outage):
    stop = threading.Event()

    def write():
        while not stop.is_set():
            cache.set(time.monotonic_ns() % 5000, 1)

    writer = threading.Thread(target=write)
    try:
        with outage:
            writer.start()
            eventually(lambda: get_server().breaker.outage)
        eventually(lambda: cache.set("k", 1) and cache.get("k") == 1)
    finally:
        stop.set()
        writer.join()


def test_a_killed_processs_failed_delete_is_carried_out_by_another(cache, outage, processes):
    cache.set_many({"price": "old", "kept": 1})
    code = "from django.core.cache import cache; import os; cache.delete('price'); os._exit(0)"
    with outage:
        processes.python(code).finish()
        assert cache.get("kept") is None
    assert cache.get_many(["price", "kept"]) == {"kept": 1}


def test_a_write_refused_for_want_of_memory_leaves_no_old_value(cache, own_redis, raw_redis):
    cache.set("k", "old")
    raw_redis.config_set("maxmemory", 1)
    assert (cache.set("k", "new"), cache.get("k")) == (False, None)
    assert cache.get_or_set("k", lambda: "computed") == "computed"
