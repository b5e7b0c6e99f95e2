"""Visits on their way to SQL: `[user id, Unix time]`, debounced by user."""

from django_redisops.queues import Queue, consumers
from django_redisops.visits.writing import write_visits
from django_redisops.workers import Role

ROLE = "visits"
THREADS = 3  # Redis, Python and the database can each be working on a batch.

queue = Queue("redisops.visits", store="redis", retries=[1, 10, 60], retry_forever=True, lease=10, role=ROLE)
queue.batch_handler(size=2000)(write_visits)


def drainers() -> list[Role]:
    return [*consumers(role=ROLE, concurrency=THREADS)]
