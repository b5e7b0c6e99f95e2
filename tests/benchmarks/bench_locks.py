import asyncio
import threading
import time

import redis
import redis.asyncio

from django_redisops.locks import Lock, locked
from tests.benchmarks.harness import race


def test_uncontended(plain_redis, report):
    client = redis.Redis.from_url(plain_redis.url)

    def ours():
        with Lock("ours"):
            pass

    def theirs():
        with client.lock("theirs", timeout=30):
            pass

    times = race({"ours": ours, "decorator": lambda: decorated(7), "theirs": theirs}, calls=500)
    report.compare(
        "lock and release", ours=times["ours"], peer="redis-py", theirs=times["theirs"], target=1.5
    )
    report.compare("@locked", ours=times["decorator"], peer="redis-py", theirs=times["theirs"], target=1)
    report.assert_targets_met()


@locked("billing:{user_id}")
def decorated(user_id):
    pass


def test_uncontended_async(plain_redis, report):
    client = redis.asyncio.Redis.from_url(plain_redis.url)

    async def repeat(new_lock):
        for _ in range(300):
            async with new_lock():
                pass

    with asyncio.Runner() as runner:
        contenders = {
            "ours": lambda: runner.run(repeat(lambda: Lock("ours"))),
            "theirs": lambda: runner.run(repeat(lambda: client.lock("theirs", timeout=30))),
        }
        times = {name: [each / 300 for each in rounds] for name, rounds in race(contenders, calls=1).items()}
        runner.run(client.aclose())
    report.compare(
        "async lock and release", ours=times["ours"], peer="redis-py", theirs=times["theirs"], target=1
    )
    report.assert_targets_met()


def hand_off(new_lock, hold):
    """Seconds from one holder's release to a waiter's first instruction."""
    entered = []

    def wait():
        with new_lock():
            entered.append(time.perf_counter())

    waiter = threading.Thread(target=wait)
    with new_lock():
        waiter.start()
        time.sleep(hold)
        released = time.perf_counter()
    waiter.join()
    return entered[0] - released


def test_hand_off(plain_redis, report):
    client = redis.Redis.from_url(plain_redis.url)
    holds = [0.02 + step * 0.005 for step in range(20)]  # Evenly across the peer's polling interval.
    ours = [hand_off(lambda: Lock("ours"), hold) for hold in holds]
    theirs = [hand_off(lambda: client.lock("theirs", timeout=30), hold) for hold in holds]
    report.compare("lock hand-off", ours=ours, peer="redis-py", theirs=theirs, target=10)
    report.assert_targets_met()
