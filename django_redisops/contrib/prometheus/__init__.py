"""Prometheus metrics for the whole deployment, from any one process. See docs/operations.md."""

from django_redisops.contrib.prometheus.collector import RedisOpsCollector
from django_redisops.contrib.prometheus.views import metrics_view

__all__ = ["RedisOpsCollector", "metrics_view"]
