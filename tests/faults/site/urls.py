"""The shop, and probes for what it does not use: two algorithms, locks, a Redis queue and the cache."""

import os
import threading
import time

from django.core.cache import cache
from django.http import HttpResponse
from django.urls import include, path

from django_redisops.exceptions import LockLost
from django_redisops.locks import Lock
from django_redisops.ratelimit import ratelimit, ratelimit_exempt
from tests.faults.history import record
from tests.faults.site.queues import notices
from tests.faults.site.timing import dawdle
from tests.faults.terms import CACHE_TAG, LIMITS, LOCK_LEASE

_one_at_a_time = threading.Lock()


def limited(algorithm):
    @ratelimit(LIMITS[algorithm], algorithm=algorithm)
    async def view(request):
        return HttpResponse(await cache.aget_or_set(algorithm, time.time, 1))

    return view


def hold_lock(request, name):
    op, asked = request.headers["Op"], time.time()
    try:
        with Lock(name, lease=LOCK_LEASE, wait=2 * LOCK_LEASE) as lock:
            record("lock taken", op=op, tag=lock.name, asked=asked, fence=lock.fence)
            dawdle(0.15, LOCK_LEASE)
            looked = time.time()
            record("lock leaving", op=op, held_at=looked if lock.held else 0)
    except LockLost:
        return HttpResponse(status=409)
    return HttpResponse()


@ratelimit_exempt  # Else the limit would fail first, and a push would seldom meet an outage.
def notify(request, shard):
    notices.push({"op": request.headers["Op"]}, shard_key=shard)
    return HttpResponse()


@ratelimit_exempt
def replace_cached(request):
    """Each process has an entry of its own, whose value is the time at which it was sent."""
    key = f"{{{CACHE_TAG}}}:{os.getpid()}"
    with _one_at_a_time:
        record("cache read", key=key, value=cache.get(key))
        sent = time.time()
        is_stored = cache.set(key, sent, None)
        record("cache write", key=key, sent=sent, is_stored=is_stored)
    return HttpResponse(status=200 if is_stored else 503)


urlpatterns = [
    path("probe/fixed/", limited("fixed")),
    path("probe/bucket/", limited("bucket")),
    path("probe/lock/<name>/", hold_lock),
    path("probe/notice/<int:shard>/", notify),
    path("probe/cache/", replace_cached),
    path("", include("config.urls")),
]
