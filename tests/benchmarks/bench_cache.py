"""The cache beside django-redis, and in local mode beside Django's file cache."""

import asyncio

import pytest
from django.core.cache import caches

from django_redisops.cache import cached
from tests.benchmarks.harness import race

OURS = "django_redisops.cache.RedisCache"
SMALL = {"id": 7, "name": "Ann", "tags": ["a", "b"]}
LARGE = [{"id": number, "text": f"{number:>100}"} for number in range(1000)]
BATCH = {f"item:{number}": SMALL for number in range(100)}


@cached(cache="ours")
def profile(user_id):
    return SMALL


def compare(report, peer, name, call, *, calls, target=None, per=1):
    both = {alias: caches[alias] for alias in ("ours", "theirs")}
    times = race(
        {alias: lambda cache=cache: call(cache) for alias, cache in both.items()}, calls=calls, rounds=21
    )
    ours, theirs = ([time / per for time in times[alias]] for alias in both)
    report.compare(f"cache {name}", ours=ours, peer=peer, theirs=theirs, target=target)


@pytest.fixture
def configure_caches(settings):
    def configure_caches(backend, location):
        theirs = {"BACKEND": backend, "LOCATION": location}
        settings.CACHES = {**settings.CACHES, "ours": {"BACKEND": OURS}, "theirs": theirs}
        for alias in ("ours", "theirs"):
            caches[alias].set_many({"small": SMALL, "large": LARGE, "n": 0, **BATCH})
            assert caches[alias].get("small") == SMALL

    return configure_caches


def test_beside_django_redis(report, configure_caches, plain_redis):
    configure_caches("django_redis.cache.RedisCache", plain_redis.url)
    for name, call, calls, target in [
        ("get", lambda cache: cache.get("small"), 300, 1),
        ("get, 100 kB", lambda cache: cache.get("large"), 30, 1),
        ("get_many, 100 keys", lambda cache: cache.get_many(BATCH), 20, 1),
        ("get_or_set, hit", lambda cache: cache.get_or_set("small", dict), 200, 1),
        ("set", lambda cache: cache.set("small", SMALL), 200, None),
        ("set_many, 100 keys", lambda cache: cache.set_many(BATCH), 10, None),
        ("incr", lambda cache: cache.incr("n"), 200, None),
        (
            "@cached, hit",
            lambda c: profile(7) if c is caches["ours"] else c.get_or_set("small", dict),
            200,
            None,
        ),
    ]:
        compare(report, "django-redis", name, call, calls=calls, target=target)

    async def hundred(cache):
        for _ in range(100):
            await cache.aget("small")

    with asyncio.Runner() as loop:
        compare(report, "django-redis", "aget", lambda c: loop.run(hundred(c)), calls=1, target=1, per=100)
    report.assert_targets_met()


def test_local_mode(report, configure, configure_caches, tmp_path):
    configure(URL=None, LOCAL_DIR=str(tmp_path / "ours"))
    configure_caches("django.core.cache.backends.filebased.FileBasedCache", str(tmp_path / "theirs"))
    compare(report, "FileBasedCache", "get, local", lambda cache: cache.get("small"), calls=100)
    compare(report, "FileBasedCache", "set, local", lambda cache: cache.set("small", SMALL), calls=30)
