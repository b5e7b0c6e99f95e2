"""Budgets in Redis. A budget is what one caller has used under one name, at each of that name's rates."""

import logging
import struct
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from django_redisops import signals
from django_redisops.conf import derived, whole_number
from django_redisops.core import Command, Op, Pipeline, Script, SyncCall, key_prefix, raise_first_error
from django_redisops.exceptions import RedisUnavailable
from django_redisops.ratelimit.rates import MAX_COUNT, Rate

logger = logging.getLogger("django_redisops.ratelimit")

ALGORITHMS = ("fixed", "sliding", "bucket")
SPREAD_SHARDS = 32

_JUDGE = Script("ratelimit/lua/judge.lua")
_REFUND = Script("ratelimit/lua/refund.lua")
_pack_claim = struct.Struct(">dddB").pack


class Decision(NamedTuple):
    """The verdict, with the figures of the rate that refused, or else of the one with least left."""

    allowed: bool
    limit: int
    remaining: int
    retry_after: float  # Seconds until the same hit fits; 0 if it did.
    reset_at: float  # Unix time at which the whole limit is available again.
    name: str
    key: str
    exceeded: bool = False  # Also true when an observed limit let the hit through.
    counted: bool = True  # False when Redis was not asked or did not answer.

    def __bool__(self) -> bool:
        return self.allowed


class Meter(NamedTuple):
    """One rate and one cost, ready for the scripts."""

    limit: int
    enforced: bool
    field: str
    packed: bytes


# A meter, the key of the budget it draws on, and that budget's name and caller as users know them.
Claim = tuple[Meter, str, str, str]


class Shard(NamedTuple):
    """Keys in one Cluster slot."""

    budgets: str
    tally: str


@derived
def shards() -> list[Shard]:
    """The last one holds every budget that may have to be judged together with another caller's."""
    starts = [f"{key_prefix()}ratelimit:{{{tag}}}:" for tag in [*range(SPREAD_SHARDS), "named"]]
    return [Shard(f"{start}budget:", f"{start}refusals") for start in starts]


def shard_of(caller_part: str) -> Shard:
    return shards()[crc32(caller_part.encode()) % SPREAD_SHARDS]


def checked_algorithm(algorithm: object) -> str:
    name = str(algorithm).strip().lower()
    if name not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}; got {algorithm!r}.")
    return name


def meters(rates: Iterable[Rate], algorithm: str, cost: object, *, observe: bool) -> list[Meter]:
    # Any cost beyond the largest limit is refused alike, and a larger one may not fit a double.
    amount = min(whole_number(cost, "cost", least=0), MAX_COUNT + 1)
    made = []
    for limit, period in rates:
        # The count is not part of the field, so that a change of plan keeps what was used.
        field = f"{algorithm}:{period}:observed" if observe else f"{algorithm}:{period}"
        packed = _pack_claim(limit, period, amount, not observe) + field.encode() + b"\0"
        made.append(Meter(limit, not observe, field, packed))
    return made


def judge(claims: Sequence[Claim], spend_in: Shard | None) -> Command:
    """The step that spends the claims, or without a shard only looks. `decide` reads its reply."""
    keys, packed = [], []
    for claim in claims:
        keys.append(claim[1])
        packed.append(claim[0].packed)
    if spend_in is not None:
        keys.append(spend_in.tally)
    return _JUDGE(keys, *packed)


def decide(claims: Sequence[Claim], reply: list[int], *, enforced: bool) -> Decision | None:
    """The verdict of the enforced claims, or of the observed ones. None if there are none such."""
    chosen, remaining, wait, reset = None, 0, 0, 0
    position = 1
    for claim in claims:
        if claim[0].enforced is enforced:
            left, delay, idle = reply[position : position + 3]
            if chosen is None or (delay, -left, idle) > (wait, -remaining, reset):
                chosen, remaining, wait, reset = claim, left, delay, idle
        position += 3
    if chosen is None:
        return None
    meter, _, name, caller = chosen
    return Decision(
        not (wait and enforced), meter.limit, remaining, wait / 1000, reset / 1000, name, caller, wait > 0
    )


def refund(given_back: Sequence[Claim], spent_at: int, claims: Sequence[Claim]) -> Op[list[int]]:
    """Return some claims, and look at all of them afresh."""
    distinct = {(key, meter.field): meter for meter, key, _, _ in given_back}
    commands = [_REFUND([key], meter.packed, spent_at) for (key, _), meter in distinct.items()]
    return raise_first_error((yield Pipeline([*commands, judge(claims, None)])))[-1]


def announce(request: Any, decision: Decision) -> Op[None]:
    if signals.rate_limited.receivers:
        yield SyncCall(lambda: signals.rate_limited.send_robust(Decision, request=request, decision=decision))


@derived
def _last_logged() -> dict[str, float]:
    return {}


def log_failing_open(error: RedisUnavailable) -> None:
    now, reason = time.monotonic(), str(error)
    if now - _last_logged().get(reason, -60) >= 60:
        _last_logged()[reason] = now
        logger.warning("Rate limits that fail open are letting everything through: %s", reason)
