"""The real Lua against plain models."""

import math
import random
from fractions import Fraction

import pytest

from django_redisops.core import run
from django_redisops.ratelimit import Limiter, budgets
from django_redisops.ratelimit.rates import Rate


class Fixed:
    def __init__(self, limit, period):
        self.limit, self.period, self.hits = limit, period, []

    def used(self, now):
        return sum(cost for at, cost in self.hits if at // self.period == now // self.period)

    def spend(self, now, cost):
        self.hits = [*((at, spent) for at, spent in self.hits if at > now - 2 * self.period), (now, cost)]

    def refund(self, at, cost):
        if (at, cost) in self.hits:
            self.hits.remove((at, cost))


class Sliding(Fixed):
    def used(self, now):
        return sum(cost for at, cost in self.hits if at > now - self.period)


class Bucket:
    def __init__(self, limit, period):
        self.limit, self.period, self.tokens, self.at = limit, period, Fraction(limit), 0

    def available(self, now):
        return min(self.limit, self.tokens + Fraction((now - self.at) * self.limit, self.period))

    def used(self, now):
        return self.limit - math.floor(self.available(now))

    def spend(self, now, cost):
        self.tokens, self.at = self.available(now) - cost, now

    def refund(self, at, cost):
        self.tokens = min(self.limit, self.tokens + cost)


def fits(models, now, cost):
    return all(model.used(now) + cost <= model.limit for model in models)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("algorithm", "model"), [("fixed", Fixed), ("sliding", Sliding), ("bucket", Bucket)])
def test_agrees_with_the_model(clock, raw_redis, algorithm, model, seed):
    chance = random.Random(seed)
    periods = chance.sample([7, 100, 1000, 3001, 60_000], chance.randint(1, 3))
    rates = [Rate(chance.choice([1, 3, 7, 20, 100]), period) for period in periods]
    limiter = Limiter("model", *(f"{limit}/{period}ms" for limit, period in rates), algorithm=algorithm)
    models, spent, budget = [model(*rate) for rate in rates], [], limiter._budget("k")
    for _ in range(300):
        clock.ms += chance.choice([0, 0, 0, 1, chance.randrange(min(periods)), chance.choice(periods) // 3])
        now, cost, action = clock.ms, chance.choice([1, 1, 1, 0, 2, 5]), chance.random()
        if 0 < raw_redis.pexpiretime(budget) <= now:
            raw_redis.delete(budget)  # As Redis would by this clock, so that too short a TTL shows.
        if action < 0.1 and spent:
            at, cost = spent.pop(chance.randrange(-min(len(spent), 5), 0))
            claims = [
                (meter, budget, "", "") for meter in budgets.meters(rates, algorithm, cost, observe=False)
            ]
            run(budgets.refund(claims, at, claims))
            for each in models:
                each.refund(at, cost)
            continue
        expected = fits(models, now, cost)
        decision = (limiter.peek if action > 0.85 else limiter.hit)("k", cost)
        assert decision.allowed == expected
        if expected:
            if action <= 0.85 and cost:
                spent.append((now, cost))
                for each in models:
                    each.spend(now, cost)
                assert raw_redis.pexpiretime(budget) > now
            assert decision.remaining == min(each.limit - each.used(now) for each in models)
            assert decision.retry_after == 0
        elif cost <= min(rates).limit:
            retry_at = now + round(decision.retry_after * 1000)
            assert (fits(models, retry_at - 1, cost), fits(models, retry_at, cost)) == (False, True)
        reset_at = round(decision.reset_at * 1000)
        assert any(each.limit == decision.limit and each.used(reset_at) == 0 for each in models)


@pytest.mark.parametrize("seed", range(3))
def test_a_large_sliding_limit_is_never_exceeded_at_most_a_hundredth_late_and_small(clock, raw_redis, seed):
    chance = random.Random(seed)
    limiter = Limiter("large", "300/10s", algorithm="sliding")
    exact, late = Sliding(300, 10_000), Sliding(300, 10_100)
    refusals = 0
    for _ in range(1000):
        clock.ms += chance.randrange(50)
        if limiter.hit("k"):
            assert fits([exact], clock.ms, 1)
            exact.spend(clock.ms, 1)
            late.spend(clock.ms, 1)
        else:
            refusals += 1
            assert not fits([late], clock.ms, 1)
    assert refusals > 10
    assert raw_redis.hstrlen(limiter._budget("k"), "sliding:10000") <= 8 + 101 * 16


@pytest.mark.parametrize("algorithm", budgets.ALGORITHMS)
def test_extreme_counts(clock, algorithm):
    limiter = Limiter("bytes", (10**12, 3600), algorithm=algorithm)
    assert limiter.hit("k", 10**12 - 1000).remaining == 1000
    assert [limiter.hit("k", cost).allowed for cost in (2000, 10**400, 999)] == [False, False, True]
    closed = Limiter("closed", "0/m", algorithm=algorithm).hit("k")
    assert (closed.allowed, closed.remaining, closed.retry_after) == (False, 0, 60)
