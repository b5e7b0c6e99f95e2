from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage

from django_redisops.core.checks import feature_check, middleware_position, needs_redis
from django_redisops.visits.draining import drainers
from django_redisops.visits.middleware import LastVisitMiddleware
from django_redisops.visits.pending import ROLE
from django_redisops.workers import Role, register_role


def uses_visits() -> bool:
    return middleware_position(LastVisitMiddleware) is not None


def _drainers(**options: Any) -> list[Role]:
    return drainers() if uses_visits() else []


register_role(ROLE, _drainers)


@feature_check()
def check_visits() -> Iterator[CheckMessage]:
    if uses_visits():
        yield from needs_redis("LastVisitMiddleware")
