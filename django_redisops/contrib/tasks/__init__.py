"""Django's Tasks API on this package's queues."""

from django_redisops.contrib.tasks.backend import RedisOpsBackend

__all__ = ["RedisOpsBackend"]
