"""Django's cache API and django-redis's additions, alike on Redis and on files."""

import asyncio
import time
from datetime import timedelta
from decimal import Decimal
from http import HTTPStatus

import pytest
from django.http import HttpResponse
from django.views.decorators.cache import cache_page

from tests.support.waiting import eventually, in_parallel

pytestmark = pytest.mark.usefixtures("either_store")


@pytest.mark.parametrize(
    "value", [None, 0, -7, 2**80, True, 1.5, "", "12", b"12", "é\n", {"a": [Decimal("1.0")]}, HTTPStatus.OK]
)
def test_values_come_back_as_they_went_in(cache, value):
    assert cache.set("k", value) is True
    found = cache.get("k", "missing")
    assert (found, type(found)) == (value, type(value))
    assert "k" in cache
    assert (cache.delete("k"), cache.delete("k"), cache.get("k", "missing")) == (True, False, "missing")


def test_any_text_is_a_key(cache):
    keys = ["", " ", "a b\n", "{x}", "*", "../../etc", "é", "x" * 5000, "a:b", 7]
    assert cache.set_many({key: n for n, key in enumerate(keys)}) == []
    assert cache.get_many([*keys, "absent"]) == {key: n for n, key in enumerate(keys)}
    assert sorted(cache.keys("*")) == sorted(map(str, keys))
    assert cache.delete_many(iter(keys)) == len(keys)
    assert (cache.get_many([]), cache.set_many({}), cache.delete_many([])) == ({}, [], 0)


def test_large_batches(cache):
    values = {f"k{n}": n for n in range(1100)}
    cache.set_many(values)
    assert cache.get_many(values) == values
    assert cache.delete_many(values) == 1100


def test_conditional_writes(cache):
    assert [cache.set("k", 0, xx=True), cache.add("k", 1), cache.add("k", 2), cache.add("k", 3, 0)] == [
        False,
        True,
        False,
        False,
    ]
    assert (cache.get("k"), cache.set("k", 4, xx=True), cache.get("k")) == (1, True, 4)
    assert (cache.add("new", 1, 0), cache.get("new")) == (True, None)


def test_timeouts(make_cache):
    cache = make_cache(TIMEOUT=500)
    cache.set("default", 1)
    cache.set("delta", 1, timedelta(hours=1))
    cache.set("for ever", 1, None)
    cache.set("brief", 1, 0.02)
    assert [cache.ttl(key) for key in ("default", "delta")] == pytest.approx([500, 3600], abs=30)
    assert (cache.ttl("for ever"), cache.ttl("absent")) == (None, 0)
    eventually(lambda: "brief" not in cache)
    assert cache.add("brief", 2)
    for timeout in (0, -1):
        cache.set("k", 1)
        cache.set("k", 2, timeout)
        assert cache.get("k") is None
    assert [cache.touch("absent"), cache.persist("absent"), cache.touch("for ever", None)] == [
        False,
        False,
        True,
    ]
    assert (cache.persist("delta"), cache.ttl("delta")) == (True, None)
    assert (cache.expire("delta", "90"), cache.ttl("delta")) == (True, pytest.approx(90, abs=30))
    assert (cache.touch("delta", 0), cache.get("delta")) == (True, None)
    with pytest.raises(ValueError, match="timeout must be seconds"):
        cache.set("default", 2, "soon")
    assert cache.get("default") == 1


@pytest.mark.parametrize(
    ("start", "step"), [(1, 2), (2**60, 1), (2**63 - 1, 1), (0.5, 1), (1, 0.25), (Decimal(1), Decimal("0.1"))]
)
def test_incr_is_exact_and_atomic_and_keeps_the_expiry(cache, start, step):
    cache.set("n", start, 1000)
    totals = in_parallel(lambda _: cache.incr("n", step), 12)
    assert sorted(totals) == [start + step * n for n in range(1, 13)]
    assert cache.decr("n", step) == start + step * 11
    assert 900 < cache.ttl("n") <= 1000


def test_incr_of_what_is_missing_or_no_number(cache):
    with pytest.raises(ValueError, match="not found"):
        cache.incr("n")
    assert (cache.incr("n", 5, ignore_key_check=True), cache.incr("f", 0.5, ignore_key_check=True)) == (
        5,
        0.5,
    )
    cache.set("text", "a")
    with pytest.raises(TypeError):
        cache.incr("text")


def test_versions(cache):
    cache.set("a:b", None, 1000)
    assert cache.incr_version("a:b") == 2
    assert (cache.get("a:b", "gone"), cache.get("a:b", "gone", version=2)) == ("gone", None)
    assert cache.ttl("a:b", version=2) > 900
    assert cache.decr_version("a:b", version=2) == 1
    with pytest.raises(ValueError, match="not found"):
        cache.incr_version("absent")


def test_patterns_and_clear_stay_inside_their_own_cache(make_cache):
    others = [make_cache(name, KEY_PREFIX=name) for name in ("a:1", "ab", "a*")]
    cache = make_cache(KEY_PREFIX="a")
    for each in [cache, *others]:
        each.set_many({"user:1": 1, "user:2": 2, "u*": 3})
    cache.set("user:1", 1, version=2)
    assert (cache.keys("user:[^1]"), list(cache.iter_keys(r"u\*"))) == (["user:2"], ["u*"])
    assert (cache.delete_pattern("user:*"), cache.keys("*")) == (2, ["u*"])
    cache.clear()
    assert (cache.keys("*"), cache.get("user:1", version=2)) == ([], None)
    others[2].clear()
    assert [len(other.keys("*")) for other in others] == [3, 3, 0]


def test_serializers_compressors_and_key_functions(make_cache):
    options = {
        "SERIALIZER": "django_redis.serializers.json.JSONSerializer",
        "COMPRESSOR": "django_redis.compressors.zlib.ZlibCompressor",
    }
    cache = make_cache(OPTIONS=options, KEY_FUNCTION=lambda key, prefix, version: key.lower())
    cache.set("K", ("x" * 1000,))
    assert cache.get("k") == ["x" * 1000]
    assert cache.get_or_set("other", lambda: (1,)) == [1]
    cache.clear()
    assert cache.get("k") is None


def test_the_async_twins(cache):
    async def use():
        return [
            await cache.aset("a", 1),
            await cache.aadd("a", 2),
            await cache.aincr("a", 4),
            await cache.adecr("a"),
            await cache.aset_many({"b": 2, "c": 3}),
            await cache.aget_many(["a", "b", "z"]),
            await cache.atouch("b", 0),
            await cache.ahas_key("b"),
            await cache.aincr_version("c"),
            await cache.aget("c", version=2),
            await cache.adelete("a"),
            await cache.aget_or_set("d", 4),
            await cache.adelete_pattern("d*"),
            await cache.aclear(),
            await cache.adelete_many(["c"], version=2),
        ]

    expected = [True, False, 5, 4, [], {"a": 4, "b": 2}, True, False, 2, 3, True, 4, 1, None, 0]
    assert asyncio.run(use()) == expected


def test_cache_page(cache, rf):
    view = cache_page(60)(lambda request: HttpResponse(time.monotonic_ns()))
    assert view(rf.get("/")).content == view(rf.get("/")).content


def test_add_and_incr_are_atomic_across_processes(cache, processes):
    cache.set_many({"n": 0, "ready": 0})
    code = """
import time
from django.core.cache import cache
cache.incr("ready")
while cache.get("ready") < 3: time.sleep(0.001)
print(sum(cache.add(f"k{n}", 1) for n in range(150) if cache.incr("n")))
"""
    children = [processes.python(code) for _ in range(3)]
    assert sum(int(child.finish()) for child in children) == 150
    assert cache.get("n") == 450


@pytest.mark.parametrize(("key_length", "size"), [(1, 16_300), (1, 1_000_000), (20_000, 1)])
def test_long_keys_and_large_values_come_back_whole(cache, key_length, size):
    key, value = "k" * key_length, b"\n" * size
    cache.set(key, value)
    assert cache.get(key) == value
    assert cache.keys("k*") == [key]
