"""How many consumers a queue needs, by Erlang C."""

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from django_redisops.conf import Duration, seconds
from django_redisops.queues import Queue, queue_stats, throughput

MAX_LOAD = 10_000_000
NEIGHBOURS = 2

_UNITS = {"us": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, slots=True)
class Staffing:
    """What a number of consumers achieves. Shares run from 0 to 1, and times are seconds."""

    consumers: int
    service_level: float
    wait_probability: float
    mean_wait: float
    queue_length: float
    utilisation: float


@dataclass(frozen=True, slots=True)
class Plan:
    arrival_rate: float  # Messages a second.
    handling: float
    wait: float
    target_service_level: float
    max_queue: float | None
    answer: Staffing
    neighbours: list[Staffing]  # With the answer, and without those whose queue would grow for ever.

    @property
    def consumers(self) -> int:
        return self.answer.consumers

    @property
    def load(self) -> float:
        """How many consumers are busy on average."""
        return self.arrival_rate * self.handling

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        return {**fields.pop("answer"), "load": self.load, **fields}


def plan_capacity(
    *,
    messages: float | str | None = None,
    interval: Duration | str | None = None,
    handling: Duration | str | None = None,
    wait: Duration | str = 20,
    service_level: float | str = 80,
    max_queue: float | str | None = None,
    queue: Queue | None = None,
    minutes: int | str = 60,
) -> Plan:
    """The fewest consumers that start `service_level` percent of the messages within `wait`.

    What is not given is measured on `queue`, over its last `minutes`.
    """
    target, patience = _share(service_level), _duration(wait, "wait", allow_zero=True)
    longest = None if max_queue is None else _amount(max_queue, "max queue")
    if longest == 0:
        raise ValueError("max queue must be more than zero: no number of consumers rules out all waiting.")
    if (messages is None) != (interval is None):
        raise ValueError("Give messages and interval together: so many messages arrive in each interval.")
    rate = None if messages is None else _amount(messages, "messages") / _duration(interval, "interval")
    each = None if handling is None else _duration(handling, "handling")
    if rate is None or each is None:
        if queue is None:
            raise ValueError("Give messages, interval and handling, or a queue to measure them on.")
        measured_rate, measured_each = _measure(queue, minutes)
        rate, each = measured_rate if rate is None else rate, each or measured_each
    if not rate * each <= MAX_LOAD:
        raise ValueError(f"This would keep {rate * each:.3g} consumers busy; the limit is {MAX_LOAD:,}.")

    candidates = _staffings(rate, each, patience)
    fewer: deque[Staffing] = deque(maxlen=NEIGHBOURS)
    while (found := next(candidates)).service_level < target or found.queue_length > (longest or math.inf):
        fewer.append(found)
    return Plan(
        rate, each, patience, target, longest, found, [*fewer, found, *islice(candidates, NEIGHBOURS)]
    )


def _staffings(rate: float, handling: float, wait: float) -> Iterator[Staffing]:
    """Every number of consumers that keeps up, from the smallest."""
    load = rate * handling
    # 100 a second at 0.29 s is 29 exactly, though floats make it 28.999...
    consumers = math.floor(load * (1 + 1e-14))
    blocking = _erlang_b(consumers, load)
    while True:
        consumers += 1
        blocking = load * blocking / (consumers + load * blocking)
        spare = consumers - load
        waiting = consumers * blocking / (spare + load * blocking)
        yield Staffing(
            consumers=consumers,
            service_level=1 - waiting * math.exp(-spare * wait / handling),
            wait_probability=waiting,
            mean_wait=waiting * handling / spare,
            queue_length=waiting * load / spare,
            utilisation=load / consumers,
        )


def _erlang_b(consumers: int, load: float) -> float:
    """For no more consumers than load. The textbook's powers and factorials overflow; these terms shrink."""
    total = term = 1.0
    for factor in range(consumers, 0, -1):
        term *= factor / load
        if total + term == total:
            break
        total += term
    return 1 / total


def _measure(queue: Queue, minutes: Any) -> tuple[float, float]:
    """The arrival rate at its peak, and the mean handling time."""
    history = throughput(queue, minutes)
    counts = [minute.done + minute.failed for minute in history]
    if not any(counts):
        raise ValueError(
            f"No worker has handled a message of {queue.name!r} in the last {len(history)} minutes,"
            " so there is nothing to measure. Give messages, interval and handling."
        )
    # Workers that fall behind finish fewer messages than arrive; then the backlog shows the true rate.
    stats = queue_stats(queue)
    rate = max(max(counts) / 60, stats.ready / max(stats.oldest_age or 0, 60))
    return rate, max(sum(minute.busy_seconds for minute in history) / sum(counts), 1e-6)


def _amount(value: object, name: str) -> float:
    try:
        number = float(re.sub(r"(?<=[0-9]),(?=[0-9]{3}\b)", "", str(value)))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be a number, zero or more; got {value!r}.")
    return number


def _duration(value: object, name: str, *, allow_zero: bool = False) -> float:
    if isinstance(value, str) and (found := re.fullmatch(r"([0-9.]+) *([a-z]+)", value.strip().lower())):
        if found[2] not in _UNITS:
            raise ValueError(f"{name} must be seconds, or end in one of {', '.join(_UNITS)}; got {value!r}.")
        value = _amount(found[1], name) * _UNITS[found[2]]
    return seconds(value, name, allow_zero=allow_zero)


def _share(value: object) -> float:
    text = str(value).strip()
    number = _amount(text.removesuffix("%"), "service level")
    share = number / 100 if text.endswith("%") or number > 1 else number
    if not 0 < share < 1:
        raise ValueError(
            f"service level must be above 0% and below 100%, such as 80, 99.9% or 0.8; got {value!r}."
        )
    return share
