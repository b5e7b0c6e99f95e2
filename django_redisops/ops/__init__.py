"""What `redisops_status`, the dashboard and the metrics read. See docs/operations.md."""

from django_redisops.ops.capacity import plan_capacity
from django_redisops.ops.dead import dead_letters
from django_redisops.ops.diagnosis import Finding
from django_redisops.ops.health import NodeHealth, RedisHealth, redis_health
from django_redisops.ops.reporting import Status, status
from django_redisops.ops.snapshot import QueueStatus

__all__ = [
    "Finding",
    "NodeHealth",
    "QueueStatus",
    "RedisHealth",
    "Status",
    "dead_letters",
    "plan_capacity",
    "redis_health",
    "status",
]
