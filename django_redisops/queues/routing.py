"""Which shard a message goes to. Every process must agree, so nothing here uses `hash()`."""

import functools
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

from uhashring import HashRing

from django_redisops.core.keys import digest
from django_redisops.queues.policy import Policy, choice

POINTS_PER_WEIGHT = 512
MAX_TOTAL_WEIGHT = 1000


def _hash(text: str) -> int:
    return int(digest(text)[:15], 16)


@functools.lru_cache(maxsize=64)
def _ring(weights: tuple[float, ...]) -> HashRing:
    points = {
        shard: max(1, round(weight * POINTS_PER_WEIGHT)) for shard, weight in enumerate(weights) if weight
    }
    return HashRing({str(shard): {"vnodes": count} for shard, count in points.items()}, hash_fn=_hash)


class Router:
    def __init__(
        self, policy: Policy, rule: str | Callable[[Any], Any], weights: Sequence[float] | None
    ) -> None:
        self.shards = policy.shards
        self.ordered = policy.ordered
        self.rule = rule if callable(rule) else choice(rule, "router", "hash", "modulus", "random")
        self.weights = (1.0,) * self.shards if weights is None else tuple(map(float, weights))
        if len(self.weights) != self.shards or min(self.weights) < 0:
            raise ValueError(f"weights needs a number, zero or more, for each of {self.shards} shards.")
        if not 0 < sum(self.weights) <= MAX_TOTAL_WEIGHT:
            raise ValueError(f"weights must add up to more than zero and at most {MAX_TOTAL_WEIGHT}.")
        if weights is not None and self.rule == "modulus":
            raise ValueError('router="modulus" takes no weights.')
        if self.ordered and self.rule == "random":
            raise ValueError('an ordered queue cannot have router="random".')

    def shard(self, payload: Any, shard_key: str | None, message_key: str | None) -> int:
        """`message_key` is the dedupe or debounce key, which places a message that has no `shard_key`."""
        if self.shards == 1:
            return 0
        if shard_key is None and callable(self.rule):
            if (chosen := self.rule(payload)) is None:
                raise ValueError("The router function returned None instead of a shard number or a key.")
            return chosen % self.shards if isinstance(chosen, int) else self._on_ring(str(chosen))
        if shard_key is None and self.ordered:
            raise ValueError("A push to an ordered queue with shards needs a shard_key.")
        key = message_key if shard_key is None or self.rule == "random" else shard_key
        if key is None:
            return random.choices(range(self.shards), self.weights)[0]
        if self.rule == "modulus":
            return (int(key) if re.fullmatch(r"-?[0-9]+", key) else _hash(key)) % self.shards
        return self._on_ring(key)

    def _on_ring(self, key: str) -> int:
        return int(_ring(self.weights).get_node(key))
