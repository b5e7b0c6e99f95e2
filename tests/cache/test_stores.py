"""What is particular to Redis, to files, and to choosing between them."""

import asyncio
import stat

import pytest
import redis
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django_redis import get_redis_connection

from django_redisops.core import SyncCall, get_server, key_prefix
from django_redisops.core.private_dir import local_directory
from django_redisops.ratelimit import Limiter
from django_redisops.testing import PrivateRedis
from tests.support.waiting import eventually


def test_clear_leaves_the_rest_of_the_database(cache, own_redis, raw_redis):
    raw_redis.set("foreign", 1)
    limiter = Limiter("x", "1/h", algorithm="sliding")
    limiter.hit(1)
    cache.set("k", 1)
    assert raw_redis.get(f"{key_prefix()}cache:|:1:k") == b"1"
    cache.clear()
    assert (cache.get("k"), raw_redis.get("foreign"), limiter.hit(1).allowed) == (None, b"1", False)


def test_a_batch_is_one_round_trip_on_a_cluster(cache):
    values = {f"k{n}": n for n in range(50)}
    cache.get_many(values)
    before = get_server().round_trips
    assert (cache.set_many(values), cache.get_many(values), cache.delete_many(values)) == ([], values, 50)
    assert get_server().round_trips - before == 3


def test_async_calls_use_no_thread(cache, monkeypatch):
    monkeypatch.delattr(SyncCall, "aperform")
    monkeypatch.delattr("asgiref.sync.SyncToAsync.__call__")

    async def compute():
        return 1

    async def use():
        return await cache.aget_or_set("k", compute), await cache.aincr("k"), await cache.aget("k")

    assert asyncio.run(use()) == (1, 2, 2)


def test_a_location_of_its_own(make_cache, raw_redis):
    with PrivateRedis() as server, redis.Redis.from_url(server.url) as own:
        cache = make_cache(LOCATION=[server.url, "redis://replica.invalid"])
        assert cache.get_or_set("k", lambda: 1) == 1
        assert (len(own.keys("*cache:|*")), raw_redis.keys("*cache:|*")) == (1, [])


def test_django_redis_extras_share_the_prefix(cache, own_redis):
    cache.sadd("tags", "a", "b")
    assert cache.smembers("tags") == {"a", "b"}
    with cache.lock("job", timeout=60):
        assert not cache.lock("job").acquire(blocking=False)
    assert get_redis_connection().keys() == [cache.make_key("tags").encode()]
    cache.clear()
    assert cache.smembers("tags") == set()


def test_local_files_are_private_and_bounded(configure, make_cache):
    configure(URL=None)
    cache = make_cache(OPTIONS={"MAX_ENTRIES": 64})
    cache.set_many({n: n for n in range(500)})
    assert cache.get(499) == 499
    assert 32 < len(list(local_directory().rglob("*.entry"))) <= 64
    assert stat.S_IMODE(local_directory().stat().st_mode) == 0o700
    with pytest.raises(NotImplementedError, match="local mode"):
        cache.sadd("tags", 1)
    local_directory().parent.chmod(0o777)
    with pytest.raises(ImproperlyConfigured, match="only this user"):
        cache.get(499)


def test_expired_files_go_and_damaged_ones_miss(configure, make_cache):
    configure(URL=None)
    cache = make_cache(OPTIONS={"MAX_ENTRIES": 128})
    cache.set("k", 1234)
    (path,) = local_directory().rglob("*.entry")
    for damaged in (path.read_bytes()[:-1], b""):
        path.write_bytes(damaged)
        assert cache.get("k") is None
    cache.set_many({n: n for n in range(500)}, 0.001)
    eventually(lambda: cache.keys("*") == [])
    assert len(list(local_directory().rglob("*.entry"))) < 100


@pytest.mark.parametrize(
    ("params", "found"),
    [
        ({}, []),
        ({"OPTIONS": {"CLIENT_CLASS": "django_redis.client.DefaultClient"}}, []),
        ({"OPTIONS": {"CLIENT_CLASS": "django_redis.client.ShardClient"}}, ["redisops.W301"]),
        ({"LOCATION": "http://:hunter2@nowhere.invalid"}, ["redisops.E301"]),
        ({"OPTIONS": {"STAMPEDE_WAIT": "long"}}, ["redisops.E301"]),
        ({"OPTIONS": {"SERIALIZER": "no.Such"}}, ["redisops.E301"]),
    ],
)
def test_checks(make_cache, params, found):
    make_cache(**params)
    before = get_server().round_trips
    messages = checks.run_checks(tags=["redisops"])
    assert [message.id for message in messages] == found
    assert "hunter2" not in str(messages)
    assert get_server().round_trips == before


def test_the_deploy_check_mentions_local_mode(cache, configure):
    def found():
        return [
            message.id for message in checks.run_checks(tags=["redisops"], include_deployment_checks=True)
        ]

    assert "redisops.W302" not in found()
    configure(URL=None)
    assert "redisops.W302" in found()
