import asyncio
import time
import uuid

import pytest
from django.test import Client

from django_redisops.core import key_prefix
from django_redisops.exceptions import RedisUnavailable
from django_redisops.ratelimit import Limiter, budgets, most_refused, ratelimit, reset_refused
from tests.ratelimit.helpers import ok, passing, round_trips, statuses
from tests.support.waiting import eventually, in_parallel


def test_fifty_at_once_from_several_processes(processes, raw_redis):
    code = f"""
from django_redisops.core import Blocking, Command
from django_redisops.ratelimit import Limiter
from tests.support.waiting import in_parallel
Command("RPUSH", "{key_prefix()}ready", 1).perform()
Blocking(Command("BLPOP", "{key_prefix()}go", 60), 60).perform()
for algorithm in {budgets.ALGORITHMS}:
    limiter = Limiter("race", "10/3650d", algorithm=algorithm)
    print(sum(in_parallel(lambda _: limiter.hit("k").allowed, 25)))
"""
    children = [processes.python(code) for _ in range(2)]
    eventually(lambda: raw_redis.llen(f"{key_prefix()}ready") == 2, timeout=60)
    raw_redis.rpush(f"{key_prefix()}go", 1, 1)
    counts = [map(int, child.finish().split()) for child in children]
    assert [sum(each) for each in zip(*counts, strict=True)] == [10, 10, 10]


@pytest.mark.parametrize("algorithm", budgets.ALGORITHMS)
def test_refusals_by_the_second_spend_nothing_from_the_hour(clock, algorithm):
    limiter = Limiter("api", "2/s", "100/h", algorithm=algorithm)
    assert sum(in_parallel(lambda _: limiter.hit(7).allowed, 50)) == 2
    assert Limiter("api", "100/h", algorithm=algorithm).peek(7).remaining == 98


@pytest.mark.parametrize("algorithm", budgets.ALGORITHMS)
def test_on_the_real_clock_waiting_for_retry_after_is_enough_and_every_key_expires(algorithm, raw_redis):
    limiter = Limiter("real", "2/300ms", "1000/h", algorithm=algorithm)
    while decision := limiter.hit("k"):
        pass
    assert 0 < decision.retry_after <= 0.3
    assert decision.reset_at == pytest.approx(time.time(), abs=20)
    time.sleep(decision.retry_after)
    assert limiter.hit("k")
    assert {raw_redis.pttl(key) == -1 for key in raw_redis.keys(f"{key_prefix()}*")} == {False}


@pytest.mark.parametrize("algorithm", budgets.ALGORITHMS)
def test_waiting_for_the_retry_after_header_is_enough(serve, clock, client, algorithm):
    serve(a=ratelimit("7/m", algorithm=algorithm)(ok))
    clock.advance(0.3)
    assert statuses("/a", 7) == [200] * 7
    clock.advance(0.1)
    clock.advance(int(client.get("/a")["Retry-After"]))
    assert statuses("/a", 1) == [200]


def test_cost_peek_and_reset_sync_and_async(clock, announced):
    limiter, key = Limiter("exports", "10/h"), uuid.uuid4()
    assert (limiter.hit(key, cost=7).remaining, limiter.peek(key).remaining) == (3, 3)
    assert (limiter.peek(key, 4).allowed, announced) == (False, [])
    refused = asyncio.run(limiter.ahit(key, "4"))
    assert (bool(refused), refused.remaining, refused.retry_after) == (False, 3, 3600)
    assert announced == [(None, refused)]
    asyncio.run(limiter.areset(key))
    assert asyncio.run(limiter.apeek(key)).remaining == 10


def test_a_new_plan_keeps_what_was_used(clock):
    Limiter("api", "10/h").hit("k", 8)
    assert [Limiter("api", rate).peek("k").remaining for rate in ("100/h", "5/h")] == [92, 0]


def test_names_and_keys_never_run_together(clock):
    pairs = [("a|b", "c"), ("a", "b|c"), ("a", "{b}"), ("a", "%7Bb%7D"), ("a", "x" * 999), ("a", "x" * 998)]
    assert all(Limiter(name, "1/h").hit(key) for name, key in pairs)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Limiter("10/h"), "needs a name and a rate"),
        (lambda: Limiter("a", "10/h", algorithm="leaky"), "algorithm must be"),
        (lambda: Limiter("a", "10/h").hit(None), "key must be"),
        (lambda: Limiter("a", "10/h").hit(""), "key must be"),
        (lambda: Limiter("a", "10/h").hit("k", -1), "cost must be"),
        (lambda: Limiter("a", "10/h").hit("k", 1.5), "cost must be"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def test_observing_and_turning_off(clock, configure):
    limiter = Limiter("trial", "1/h", observe=True)
    assert [(d.allowed, d.exceeded) for d in (limiter.hit(1), limiter.hit(1))] == [
        (True, False),
        (True, True),
    ]
    configure(RATE_LIMIT_ENABLED=False)
    with round_trips(0):
        assert Limiter("closed", "0/h").hit(1).allowed


def test_an_outage_raises_unless_the_limiter_fails_open(own_redis):
    own_redis.stop()
    with pytest.raises(RedisUnavailable):
        Limiter("a", "1/h").hit(1)
    decision = Limiter("a", "1/h", fail_open=True).hit(1)
    assert (decision.allowed, decision.counted) == (True, False)


def test_the_most_refused_callers_and_their_reset(serve, configure):
    configure(RATE_LIMIT=["1/m", "1/h"])
    serve(a=ok)
    assert statuses("/a", 4) == passing(1, 3)
    for _ in range(3):
        Limiter("mail <out>", "1/h").hit("é|x")
    rows = most_refused()
    assert [(row.key, row.name, row.refusals) for row in rows] == [
        ("ip:127.0.0.1", "/a", 3),
        ("é|x", "mail <out>", 2),
    ]
    reset_refused(rows[0].id)
    assert (most_refused(), Client().get("/a").status_code) == (rows[1:], 200)
    with pytest.raises(ValueError, match="not the id"):
        reset_refused("session:abc")


def test_a_flood_of_callers_neither_grows_the_tally_nor_hides_a_latecomer(clock, raw_redis):
    closed = Limiter("closed", "0/h")
    for number in range(1500):
        closed.hit(number)
        if number >= 500 and number % 20 == 0:
            closed.hit("!")
    assert raw_redis.zcard(budgets.shards()[-1].tally) <= 256
    (worst,) = most_refused(1)
    assert (worst.key, worst.refusals >= 45) == ("!", True)
