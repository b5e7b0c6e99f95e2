"""Queues in SQL or on Redis, behind one API."""

from django_redisops.queues.consumer import consumers
from django_redisops.queues.dead import DeadLetter, DeadLetters, ErrorGroup, Failure
from django_redisops.queues.inline import run_due
from django_redisops.queues.inspection import Minute, QueueStats, queue_stats, throughput, undeclared_queues
from django_redisops.queues.messages import Message, Push, Reject, current_message, current_messages
from django_redisops.queues.queue import Queue
from django_redisops.queues.registry import get_queue, registered_queues, unregister, usable_queues

__all__ = [
    "DeadLetter",
    "DeadLetters",
    "ErrorGroup",
    "Failure",
    "Message",
    "Minute",
    "Push",
    "Queue",
    "QueueStats",
    "Reject",
    "consumers",
    "current_message",
    "current_messages",
    "get_queue",
    "queue_stats",
    "registered_queues",
    "run_due",
    "throughput",
    "undeclared_queues",
    "unregister",
    "usable_queues",
]
