"""Features on a Cluster of three masters."""

import pytest
from django.core.cache import cache
from django_redis import get_redis_connection

from django_redisops import outbox, testing
from django_redisops.core import key_prefix
from django_redisops.queues import Queue, unregister
from tests.support.topologies import ask

pytestmark = pytest.mark.only_on("cluster")


def keys_by_node(deployment, pattern):
    return [len(ask(node, "KEYS", key_prefix() + pattern)) for node in deployment.nodes]


@pytest.mark.django_db
def test_a_queues_shards_are_spread_over_the_nodes(shared_redis, request):
    queue, seen = Queue("spread", store="redis", shards=32), []
    request.addfinalizer(lambda: unregister("spread"))
    queue.handler(seen.append)
    queue.push_many(range(640))
    assert min(keys_by_node(shared_redis, "{queue:spread|*}:ready")) >= 5
    testing.drain()
    assert sorted(seen) == [*range(640)]


@pytest.mark.django_db
def test_outbox_streams_are_spread_over_the_nodes(shared_redis):
    topics = [f"topic{number}" for number in range(32)]
    for topic in topics:
        outbox.publish(topic, {})
    testing.drain()
    streams = [outbox.stream_key(topic) for topic in topics]
    owners = [shared_redis.owner(stream) for stream in streams]
    assert min(map(owners.count, shared_redis.nodes)) >= 5
    assert [ask(owner, "XLEN", stream) for owner, stream in zip(owners, streams, strict=True)] == [1] * 32


@pytest.mark.parametrize("named", ["every node", "one node"])
def test_django_redis_extras_reach_every_node(shared_redis, settings, configure, named):
    settings.CACHES = {"default": {"BACKEND": "django_redisops.cache.RedisCache"}}
    if named == "one node":
        configure(URL=shared_redis.nodes[0].url)
    for name in map(str, range(40)):
        cache.sadd(name, name)
        with cache.lock(f"lock{name}", timeout=60):
            assert cache.smembers(name) == {name}
    assert all(keys_by_node(shared_redis, "cache:*"))
    pipeline = get_redis_connection().pipeline(transaction=False)
    for name in range(40):
        pipeline.scard(cache.make_key(name))
    assert pipeline.execute() == [1] * 40
    cache.clear()
    assert keys_by_node(shared_redis, "cache:*") == [0, 0, 0]
