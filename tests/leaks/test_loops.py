"""Event loops and threads that live for one call, as async views under WSGI and `asyncio.run` in a job do."""

import asyncio
import gc

import pytest
import uvloop
from asgiref.sync import async_to_sync

from django_redisops.core import get_server, key_prefix
from django_redisops.locks import Lock
from django_redisops.sessions import SessionStore
from tests.leaks import site
from tests.support.waiting import eventually, in_parallel


async def use_everything():
    await asyncio.gather(site.acount(None), site.acount(None))  # One waits for the other.
    session = SessionStore()
    await session.acreate()
    await session.adelete()


async def end_while_waiting():
    async with Lock("taken"):
        waiter = asyncio.create_task(Lock("taken").aacquire())
        await asyncio.wait([waiter], timeout=0.005)
        waiter.cancel()


WAYS = {
    "asyncio.run": lambda: asyncio.run(use_everything()),
    "uvloop.run": lambda: uvloop.run(use_everything()),
    "async_to_sync": async_to_sync(use_everything),
    "a cancelled waiter": lambda: asyncio.run(end_while_waiting()),
    "threads": lambda: in_parallel(lambda index: site.count(None), 2),
}


@pytest.fixture
def no_collector():
    """What only the garbage collector would close stays open for minutes in a quiet process."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("way", WAYS)
def test_nothing_outlives_them(way, no_collector, new_connections, raw_redis, shared_redis):
    WAYS[way]()
    warm, keys = site.resources(), set(raw_redis.keys(key_prefix() + "*"))
    for _ in range(25):
        WAYS[way]()
    room = 4 * len(shared_redis.nodes)  # The process's own pools, and this test's client.
    eventually(lambda: new_connections() <= room, explain=new_connections)
    eventually(lambda: site.resources()["threads"] <= warm["threads"] + 1, explain=site.resources)
    assert site.resources()["files"] <= warm["files"] + room
    assert len(get_server()._async_pools) <= 1
    eventually(lambda: len(set(raw_redis.keys(key_prefix() + "*")) - keys) <= 1)  # The wake-up stream.
