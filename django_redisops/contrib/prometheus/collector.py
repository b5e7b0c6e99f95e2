"""`ops.status()` and the counters, as metric families."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.apps import apps
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from django_redisops import ops
from django_redisops.contrib.prometheus.counters import COUNTERS, MAX_LABELS, OTHER, totals
from django_redisops.exceptions import RedisUnavailable
from django_redisops.ops.conf import FINDING_CODES


class RedisOpsCollector(Collector):
    """Reads Redis and SQL at each scrape. What cannot be read then is left out, never reported as 0."""

    def describe(self) -> Iterable[Metric]:
        return []  # Else registering would collect, at import time.

    def collect(self) -> Iterator[Metric]:
        report = ops.status(minutes=2)
        for family in (_health, _queues, _outbox, _workers):
            yield from family(report)
        if report.redis.up and apps.is_installed("django_redisops.contrib.prometheus"):
            with contextlib.suppress(RedisUnavailable):
                yield from _counters()


def _gauge(
    name: str,
    text: str,
    labels: str,
    rows: Iterable[tuple[Any, ...]],
    merge: Callable[[list[Any]], Any] = sum,
) -> Metric:
    """A row is its labels, then its value. Past MAX_LABELS values of the first label, the rest are merged."""
    family = GaugeMetricFamily(f"redisops_{name}", text, labels=labels.split())
    firsts: set[tuple[str, ...]] = set()
    series: dict[tuple[str, ...], list[float]] = {}
    for row in rows:
        if row[-1] is not None:
            names = row[:-1]
            if len(firsts) < MAX_LABELS:
                firsts.add(names[:1])
            series.setdefault(names if names[:1] in firsts else (OTHER, *names[1:]), []).append(row[-1])
    for names, values in series.items():
        family.add_metric(names, merge(values))
    return family


def _health(report: ops.Status) -> Iterator[Metric]:
    nodes, trouble = report.redis.nodes, Counter(finding.code for finding in report.trouble)
    rows: list[tuple[str, Any]] = [(code, trouble[code]) for code in FINDING_CODES]
    yield _gauge("trouble", "Findings that fail redisops_status --check.", "code", rows)
    yield _gauge("redis_up", "Whether it answers.", "node", [(n.name, int(not n.error)) for n in nodes])
    yield _gauge("redis_memory_bytes", "Memory in use.", "node", [(n.name, n.used_memory) for n in nodes])
    rows = [(node.name, node.max_memory or None) for node in nodes]
    yield _gauge("redis_max_memory_bytes", "The memory limit, if there is one.", "node", rows)


def _queues(report: ops.Status) -> Iterator[Metric]:
    stats = [(queue.name, queue.stats) for queue in report.queues if queue.stats]
    states = ("ready", "delayed", "retrying", "running", "dead")
    rows = [(name, state, getattr(each, state)) for name, each in stats for state in states]
    yield _gauge("queue_messages", "Messages by state.", "queue state", rows)
    ages = [(name, each.oldest_age or 0) for name, each in stats]
    yield _gauge("queue_oldest_age_seconds", "How long the oldest has been ready.", "queue", ages, max)
    threads = [(queue.name, queue.consumers) for queue in report.queues if queue.declared]
    yield _gauge("queue_consumers", "Threads that serve it and are not paused.", "queue", threads)
    minutes = [(queue.name, queue.minutes[0]) for queue in report.queues if queue.minutes]
    rows = [
        (name, outcome, getattr(each, outcome)) for name, each in minutes for outcome in ("done", "failed")
    ]
    yield _gauge("queue_handled_last_minute", "Attempts in the last whole minute.", "queue outcome", rows)


def _outbox(report: ops.Status) -> Iterator[Metric]:
    backlog, states = report.outbox or [], ("pending", "scheduled", "dead")
    rows = [(each.destination, state, getattr(each, state)) for each in backlog for state in states]
    yield _gauge("outbox_rows", "Undelivered rows by state.", "destination state", rows)
    ages = [(each.destination, each.oldest_age or 0) for each in backlog]
    yield _gauge("outbox_oldest_age_seconds", "How long the oldest has been due.", "destination", ages, max)


def _workers(report: ops.Status) -> Iterator[Metric]:
    rows = [
        (name, state, int(role["paused"] == paused))
        for worker in report.workers or ()
        for name, role in worker.roles.items()
        for state, paused in (("running", False), ("paused", True))
    ]
    yield _gauge("workers", "Live worker processes.", "role state", rows)


def _counters() -> Iterator[Metric]:
    for name, counts in totals().items():
        label, text = COUNTERS[name]
        family = CounterMetricFamily(f"redisops_{name}", text, labels=[label] if label else [])
        for value, total in counts.items() if label else [("", counts.get("", 0))]:
            family.add_metric([value] if label else [], total)
        yield family
