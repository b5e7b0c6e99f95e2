"""Budgets in Redis. A budget is what one caller has used under one name, at each of that name's rates."""

import logging
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from django_redisops import signals
from django_redisops.conf import derived, whole_number
from django_redisops.core import Command, Op, Pipeline, Script, SyncCall, key_prefix, raise_first_error
from django_redisops.exceptions import RedisUnavailable
from django_redisops.ratelimit.quiet import is_news
from django_redisops.ratelimit.rates import MAX_COUNT, Rate

logger = logging.getLogger("django_redisops.ratelimit")

ALGORITHMS = ("fixed", "sliding", "bucket")
SPREAD_SHARDS = 32

_JUDGE = Script("ratelimit/lua/judge.lua")
_REFUND = Script("ratelimit/lua/refund.lua")
_pack_claim = struct.Struct(">dddB").pack
_unpack_one = struct.Struct(">4q").unpack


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
    if spend_in is not None and len(claims) == 1:
        return _JUDGE((claims[0][1], spend_in.tally), claims[0][0].packed)
    keys = [claim[1] for claim in claims] + ([spend_in.tally] if spend_in else [])
    return _JUDGE(keys, *[claim[0].packed for claim in claims])


def figures(reply: bytes) -> tuple[int, ...]:
    """The time, then for each claim what remains, the wait, and when nothing is used any more."""
    return _unpack_one(reply) if len(reply) == 32 else struct.unpack(f">{len(reply) // 8}q", reply)


def decide(claims: Sequence[Claim], reply: bytes, *, enforced: bool) -> Decision | None:
    """The verdict of the enforced claims, or of the observed ones. None if there are none such."""
    if len(claims) == 1:
        meter, _, name, caller = claims[0]
        _, remaining, wait, reset = _unpack_one(reply)
    else:
        found = figures(reply)
        (meter, _, name, caller), remaining, wait, reset = max(
            zip(claims, found[1::3], found[2::3], found[3::3], strict=True),
            key=lambda row: (row[0][0].enforced is enforced, row[2], -row[1], row[3]),
        )
    if meter.enforced is not enforced:
        return None
    allowed = not (wait and enforced)
    values = (allowed, meter.limit, remaining, wait / 1000, reset / 1000, name, caller, wait > 0, True)
    return tuple.__new__(Decision, values)


def refund(given_back: Sequence[Claim], spent_at: int, claims: Sequence[Claim]) -> Op[bytes]:
    """Return some claims, and look at all of them afresh."""
    distinct = {(key, meter.field): meter for meter, key, _, _ in given_back}
    # With their source: were Redis not to know the script, they would be sent again after the look.
    commands = [_REFUND([key], meter.packed, spent_at).with_source() for (key, _), meter in distinct.items()]
    return raise_first_error((yield Pipeline([*commands, judge(claims, None)])))[-1]


def announce(request: Any, decision: Decision) -> Op[None]:
    if signals.rate_limited.receivers:
        yield SyncCall(lambda: signals.rate_limited.send_robust(Decision, request=request, decision=decision))


def log_failing_open(error: RedisUnavailable) -> None:
    if is_news(str(error), 60):
        logger.warning("Rate limits that fail open are letting everything through: %s", error)
