from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error

from django_redisops.core.checks import feature_check, needs_redis
from django_redisops.queues.consumer import Consumer, consumers
from django_redisops.queues.registry import registered_queues
from django_redisops.workers import register_role


def _consumers(concurrency: int | str = 1, **options: Any) -> list[Consumer]:
    return consumers(concurrency=concurrency)


register_role("queues", _consumers)


@feature_check()
def check_queues() -> Iterator[CheckMessage]:
    for queue in registered_queues():
        if queue.policy.store == "redis" and queue.role == "queues":
            yield from needs_redis(f"The queue {queue.name!r}")
        if queue.using is not None and queue.using not in settings.DATABASES:
            yield Error(
                f"The queue {queue.name!r} uses {queue.using!r}, which is not in DATABASES.",
                id="redisops.E401",
            )
