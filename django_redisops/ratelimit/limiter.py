"""Rate limits on anything, outside HTTP too."""

import time
from uuid import UUID

from django_redisops.conf import flag
from django_redisops.core import Command, Op, arun, key_part, run
from django_redisops.exceptions import RedisUnavailable
from django_redisops.ratelimit import budgets
from django_redisops.ratelimit.budgets import Decision
from django_redisops.ratelimit.conf import options
from django_redisops.ratelimit.rates import parse_rates

Key = str | int | UUID


class Limiter:
    """A budget for each key. It is shared with every Limiter, and every view's `group`, of the same name."""

    def __init__(
        self,
        name: str,
        *rates: object,
        algorithm: str = "fixed",
        observe: bool = False,
        fail_open: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not rates:
            raise ValueError('A Limiter needs a name and a rate, as in Limiter("exports", "10/h").')
        self.name = name
        self.rates = parse_rates(rates)
        self.algorithm = budgets.checked_algorithm(algorithm)
        self.observe = flag(observe)
        self.fail_open = flag(fail_open) or self.observe
        self._name_part = key_part(name)
        self._unit_meters = budgets.meters(self.rates, self.algorithm, 1, observe=self.observe)

    def __repr__(self) -> str:
        return f"<Limiter {self.name!r}>"

    def hit(self, key: Key, cost: int = 1) -> Decision:
        """Spend `cost` at every rate, or nothing if one of them refuses."""
        return run(self._judge(key, cost, True))

    async def ahit(self, key: Key, cost: int = 1) -> Decision:
        return await arun(self._judge(key, cost, True))

    def peek(self, key: Key, cost: int = 1) -> Decision:
        """Whether `cost` would fit, and what remains now. Nothing is spent."""
        return run(self._judge(key, cost, False))

    async def apeek(self, key: Key, cost: int = 1) -> Decision:
        return await arun(self._judge(key, cost, False))

    def reset(self, key: Key) -> None:
        run(self._reset(key))

    async def areset(self, key: Key) -> None:
        await arun(self._reset(key))

    def _judge(self, key: Key, cost: int, spend: bool) -> Op[Decision]:
        caller = _caller(key)
        meters = self._unit_meters
        if cost != 1:
            meters = budgets.meters(self.rates, self.algorithm, cost, observe=self.observe)
        if not options.RATE_LIMIT_ENABLED:
            return self._uncounted(caller)
        budget = self._budget(caller)
        claims = [(meter, budget, self.name, caller) for meter in meters]
        try:
            reply = yield budgets.judge(claims, budgets.shards()[-1] if spend else None)
        except RedisUnavailable as error:
            if not self.fail_open:
                raise
            budgets.log_failing_open(error)
            return self._uncounted(caller)
        decision = budgets.decide(claims, reply, enforced=not self.observe)
        assert decision is not None
        if decision.exceeded and spend:
            yield from budgets.announce(None, decision)
        return decision

    def _reset(self, key: Key) -> Op[None]:
        budget = self._budget(_caller(key))
        if options.RATE_LIMIT_ENABLED:
            yield Command("DEL", budget, repeatable=True)

    def _budget(self, caller: str) -> str:
        return f"{budgets.shards()[-1].budgets}{self._name_part}|{key_part(caller)}"

    def _uncounted(self, caller: str) -> Decision:
        limit = min(self.rates).limit
        return Decision(True, limit, limit, 0.0, time.time(), self.name, caller, counted=False)


def _caller(key: object) -> str:
    if isinstance(key, str) and key:
        return key
    if isinstance(key, int | UUID) and not isinstance(key, bool):
        return str(key)
    raise ValueError(f"A Limiter's key must be a non-empty string, an integer or a UUID; got {key!r}.")
