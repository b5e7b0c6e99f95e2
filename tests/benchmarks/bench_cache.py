"""Cache

Batches are timed for each key. Local mode holds 1,000 entries, and its peer is Django's `FileBasedCache`.
"""

import pickle
from functools import partial

import pytest
from django.core.cache import caches

from django_redisops.cache import cached
from tests.benchmarks.harness import SMALL, Floor, Peer, Tenfold
from tests.benchmarks.timing import Work

OURS = "django_redisops.cache.RedisCache"
FILES = "django.core.cache.backends.filebased.FileBasedCache"


def batch(size):
    return {f"item:{number}": SMALL for number in range(size)}


@cached(cache="ours")
def profile(user_id=7):
    return SMALL


@cached(cache="ours")
async def aprofile(user_id=7):
    return SMALL


def on_a_value(method, ours, peer, theirs, floor=None):
    def contenders(value):
        key = f"value:{id(value)}"
        for cache in (ours, theirs):
            cache.set(key, value)
            assert cache.get(key) == value
        arguments = [key] if method.endswith("get") else [key, value]
        mine, others = (partial(getattr(cache, method), *arguments) for cache in (ours, theirs))
        return mine, Peer(peer, others), *([Floor("one command", floor(key, value))] if floor else [])

    return contenders


@pytest.fixture
def both(settings, bench):
    settings.CACHES = {**settings.CACHES, "ours": {"BACKEND": OURS}}
    return caches["ours"], caches["default"]


def test_values(bench, both, raw):
    def getting(key, value):
        raw.call("SET", key, pickle.dumps(value))
        return lambda: pickle.loads(raw.call("GET", key))

    def setting(key, value):
        return lambda: raw.call("SET", key, pickle.dumps(value), "EX", 300)

    for method, floor in {"get": getting, "set": setting, "aget": None, "aset": None}.items():
        bench.compare_payloads(f"`{method}`", on_a_value(method, both[0], "django-redis", both[1], floor))


def test_other_calls(bench, both):
    ours, theirs = both
    theirs.set("n", 0)
    ours.set("n", 0)

    for name, call in {
        "`incr`": lambda cache: cache.incr("n"),
        "`delete`": lambda cache: cache.delete("missing"),
        "`get_or_set`, a hit": lambda cache: cache.get_or_set("small", SMALL),
    }.items():
        bench.compare(name, partial(call, ours), Peer("django-redis", partial(call, theirs)))
    for name, function, by_hand in [
        ("`@cached`, a hit", profile, theirs.get_or_set),
        ("`@cached`, async", aprofile, theirs.aget_or_set),
    ]:
        bench.compare(name, function, Peer("django-redis", partial(by_hand, "profile:7", SMALL)))


def test_computing_once(bench, both):
    ours, theirs = both

    def under_a_lock(key, compute):
        if theirs.get(key) is None:
            with theirs.lock(f"lock:{key}", timeout=30):
                if theirs.get(key) is None:
                    theirs.set(key, compute())

    def missing(cache, get_or_set):
        keys = [f"missing:{number}" for number in range(20)]
        return Work(lambda: [get_or_set(key, dict) for key in keys], 20, lambda: cache.delete_many(keys))

    bench.compare(
        "`get_or_set`, a miss",
        missing(ours, ours.get_or_set),
        Peer("django-redis with its lock", missing(theirs, under_a_lock)),
        Floor("with no lock", missing(theirs, theirs.get_or_set)),
    )


def test_batches(bench, both):
    for method in ("set_many", "get_many", "aset_many", "aget_many"):
        ours, theirs, tenfold = (
            Work(partial(getattr(cache, method), batch(size)), size)
            for cache, size in [(both[0], 100), (both[1], 100), (both[0], 1000)]
        )
        bench.compare(f"`{method}`, 100 keys", ours, Peer("django-redis", theirs), Tenfold("keys", tenfold))
    assert both[0].get_many(batch(1000)) == batch(1000)


def test_local_mode(bench, settings, configure, tmp_path):
    configure(URL=None, LOCAL_DIR=str(tmp_path / "ours"))
    files = {"BACKEND": FILES, "LOCATION": str(tmp_path / "theirs"), "OPTIONS": {"MAX_ENTRIES": 100_000}}
    settings.CACHES = {"default": files, "ours": {"BACKEND": OURS}}
    for cache in caches.all():
        cache.set_many(batch(1000))
    for method in ("get", "set", "aget"):
        contenders = on_a_value(method, caches["ours"], "FileBasedCache", caches["default"])
        bench.compare_payloads(f"`{method}`, local mode", contenders)
