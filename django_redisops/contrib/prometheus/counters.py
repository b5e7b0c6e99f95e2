"""Counts of the package's signals, summed in Redis: a scrape reaches one process, and never a worker."""

import contextlib
import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.dispatch import Signal

from django_redisops import conf, signals
from django_redisops.core import Command, Pipeline, Script, key_prefix, raise_first_error, redis_is_configured
from django_redisops.core.endpoint import configured_endpoint
from django_redisops.exceptions import RedisUnavailable

FLUSH_SECONDS = 1
REMEMBER_SECONDS = 86400
MAX_LABELS = 200
MAX_LABEL_LENGTH = 200
OTHER = "(other)"

# By name: the label, and the help text.
COUNTERS = {
    "ratelimit_refusals": ("limit", "Hits that a rate limit refused."),
    "ratelimit_observed": ("limit", "Hits that an observe-only limit would have refused."),
    "dead_letters": ("queue", "Messages and outbox rows that became dead letters."),
    "session_conflicts": (None, "Requests that ended in a session conflict."),
    "outages": (None, "Redis outages, counted by each process that saw one."),
    "outage_seconds": (None, "The length of those outages, in whole seconds."),
}

_add = Script("contrib/prometheus/lua/add.lua", repeatable=True)


def _key(name: str) -> str:
    return f"{key_prefix()}{{metrics}}:{name}"


class Tally:
    """What this process has counted and Redis has not confirmed. Counting does no I/O."""

    def __init__(self) -> None:
        self._id = secrets.token_hex(8)
        self._target = key_prefix(), configured_endpoint()
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._batches = 0
        self._unconfirmed: Command | None = None
        self._timer: threading.Timer | None = None
        self._counting = threading.Lock()
        self._flushing = threading.Lock()

    def add(self, name: str, label: str, amount: int) -> None:
        with self._counting:
            counts = self._counts[name]
            counts[label if label in counts or len(counts) < MAX_LABELS else OTHER] += amount
            self._flush_soon()

    def flush(self) -> None:
        with self._flushing:
            self._send()  # After a timeout the same batch goes again, and its number makes that harmless.
            with self._counting:
                taken, self._counts = self._counts, defaultdict(Counter)
            if taken:
                self._batches += 1
                keys = [_key(f"process:{self._id}"), *(_key(name) for name in taken for _ in taken[name])]
                pairs: list[Any] = [item for each in taken.values() for pair in each.items() for item in pair]
                self._unconfirmed = _add(keys, self._batches, REMEMBER_SECONDS, MAX_LABELS, OTHER, *pairs)
                self._send()

    def _send(self) -> None:
        if self._unconfirmed is not None:
            self._unconfirmed.perform()
            self._unconfirmed = None

    def _flush_soon(self) -> None:
        if self._timer is None:
            self._timer = threading.Timer(FLUSH_SECONDS, self._flush_in_background)
            self._timer.daemon = True
            self._timer.start()

    def _flush_in_background(self) -> None:
        with self._counting:
            self._timer = None
        try:
            if self._target == (key_prefix(), configured_endpoint()):  # Tests change both.
                self.flush()
        except RedisUnavailable:
            with self._counting:
                self._flush_soon()


_tally = conf.derived(Tally)


def count(name: str, label: str = "", amount: int = 1) -> None:
    if redis_is_configured():
        _tally().add(name, label[:MAX_LABEL_LENGTH].encode(errors="replace").decode(), amount)


def totals() -> dict[str, dict[str, int]]:
    """By counter and label, over every process."""
    _tally().flush()
    reads = Pipeline([Command("HGETALL", _key(name), repeatable=True) for name in COUNTERS])
    return {
        name: {label.decode(): int(total) for label, total in zip(flat[::2], flat[1::2], strict=True)}
        for name, flat in zip(COUNTERS, raise_first_error(reads.perform()), strict=True)
    }


def flush_at_exit() -> None:
    with contextlib.suppress(RedisUnavailable, ImproperlyConfigured):
        _tally().flush()


def _refused(decision: Any, **kwargs: Any) -> None:
    count("ratelimit_observed" if decision.allowed else "ratelimit_refusals", decision.name)


RECEIVERS: dict[Signal, Callable[..., None]] = {
    signals.rate_limited: _refused,
    signals.dead_letter: lambda queue, **kwargs: count("dead_letters", queue),
    signals.session_conflict: lambda **kwargs: count("session_conflicts"),
    signals.outage_started: lambda **kwargs: count("outages"),
    signals.outage_ended: lambda duration, **kwargs: count("outage_seconds", amount=round(duration)),
}
