"""Locks

Each time is for taking and releasing a lock once. In local mode the floor is filelock, which has no lease
and no fence.
"""

import itertools
import threading
import time

import filelock
import redis.asyncio

from django_redisops.locks import Lock, locked
from tests.benchmarks.floors import UNLOCK
from tests.benchmarks.harness import Floor, Peer, Tenfold
from tests.benchmarks.timing import Work
from tests.support.waiting import in_parallel


def holding(new_lock):
    def hold():
        with new_lock():
            pass

    return hold


def aholding(new_lock):
    async def hold():
        async with new_lock():
            pass

    return hold


@locked("billing:{user_id}")
def bill(user_id=7):
    pass


@locked("billing:{user_id}")
async def abill(user_id=7):
    pass


def test_uncontended(bench, client, plain_redis, raw):
    aclient = redis.asyncio.Redis.from_url(plain_redis.url)
    commands = [("SET", "bare", "token", "NX", "PX", 30_000), (*raw.script(UNLOCK), "bare", "token")]

    async def two_commands():
        for command in commands:
            await raw.acall(*command)

    sync = holding(lambda: client.lock("theirs", timeout=30)), lambda: [raw.call(*each) for each in commands]
    async_ = aholding(lambda: aclient.lock("theirs", timeout=30)), two_commands
    for name, ours, (theirs, floor), target in [
        ("`with Lock`", holding(lambda: Lock("ours")), sync, 1.5),
        ("`with Lock`, renewing", holding(lambda: Lock("ours", renew=True)), (None, sync[1]), None),
        ("`@locked`", bill, sync, 1),
        ("`async with Lock`", aholding(lambda: Lock("ours")), async_, 1),
        ("`@locked`, async", abill, async_, 1),
    ]:
        peers = [Peer("redis-py", theirs, target)] if theirs else []
        bench.compare(name, ours, *peers, Floor("two commands", floor), rounds=31)
    bench.loop.run(aclient.aclose())


def handing_off(new_lock):
    """From one holder's release to a waiter's first instruction."""
    holds = itertools.cycle(0.02 + step * 0.01 for step in range(10))  # Across the peer's polling interval.

    def hand_off():
        entered = []

        def wait():
            with new_lock():
                entered.append(time.perf_counter())

        waiter = threading.Thread(target=wait)
        with new_lock():
            waiter.start()
            time.sleep(next(holds))
            released = time.perf_counter()
        waiter.join()
        return entered[0] - released

    return Work(hand_off, clocked=True)


def test_contended(bench, client):
    theirs = Peer("redis-py", handing_off(lambda: client.lock("theirs", timeout=30)), 10)
    bench.compare("Hand-off to a waiter", handing_off(lambda: Lock("ours")), theirs, rounds=20)

    def crowd(threads):
        hold, turns = holding(lambda: Lock("ours")), 200 // threads
        return Work(lambda: in_parallel(lambda _: [hold() for _ in range(turns)], threads), 200)

    bench.compare("Four threads in line", crowd(4), Tenfold("threads", crowd(40)), rounds=7)


def test_local_mode(bench, configure, settings, tmp_path):
    settings.CACHES = {}  # The app would take the cache's Redis.
    configure(URL=None, LOCAL_DIR=str(tmp_path / "ours"))
    floor = Floor("filelock", holding(lambda: filelock.FileLock(tmp_path / "theirs")))
    bench.compare("`with Lock`, local mode", holding(lambda: Lock("ours")), floor)
