import time
from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.http import HttpRequest

from django_redisops.conf import derived
from django_redisops.core import Op, Pipeline, arun, run
from django_redisops.exceptions import RedisUnavailable
from django_redisops.sessions.identity import request_user_id
from django_redisops.visits.conf import options
from django_redisops.visits.pending import queue


class LastVisitMiddleware:
    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        if self._is_async:
            return self._acall(request)
        response = self.get_response(request)
        run(_noting(request))
        return response

    async def _acall(self, request: HttpRequest) -> Any:
        response = await self.get_response(request)
        await arun(_noting(request))
        return response


class _ThisSecond:
    """The users that this process has noted during the present second of the clock."""

    def __init__(self) -> None:
        self.second = 0
        self.user_ids: set[str] = set()

    def is_first(self, user_id: str, now: float) -> bool:
        if self.second != int(now):
            self.second, self.user_ids = int(now), set()
        if user_id in self.user_ids:
            return False
        self.user_ids.add(user_id)
        return True


_noted = derived(_ThisSecond)


def _noting(request: HttpRequest) -> Op[None]:
    scope = getattr(request.__dict__.get("session"), "scope", None)
    if scope is not None and isinstance(scope.failure, RedisUnavailable):
        return
    try:
        user_id = yield from request_user_id(request, may_query=False)
        now = time.time()
        if not user_id or not _noted().is_first(user_id, now):
            return
        push = queue.debounce_command([user_id, now], user_id, options.VISIT_DELAY)
        if scope is not None and not scope.closed:
            scope.riders.append(push)
        else:
            yield Pipeline([push])
    except RedisUnavailable:
        pass  # The request matters more than its visit.
