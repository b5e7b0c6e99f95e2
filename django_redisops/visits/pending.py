"""Visits on their way to SQL: `[user id, Unix time]`, debounced by user."""

from django_redisops.queues import Queue
from django_redisops.visits.writing import write_visits

ROLE = "visits"
BATCH_SIZE = 2000

queue = Queue("redisops.visits", store="redis", retries=[1, 10, 60], retry_forever=True, lease=10, role=ROLE)
queue.batch_handler(size=BATCH_SIZE)(write_visits)
