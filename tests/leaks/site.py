"""Views that use everything which opens a connection or starts a thread."""

import asyncio
import os
import threading
import time

from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

from django_redisops.core.wakeup import wake
from django_redisops.locks import Lock
from django_redisops.ratelimit import Limiter

ALLOWED = 10
limiter = Limiter("work", f"{ALLOWED}/d", algorithm="bucket")


def count_under_lock():
    with Lock("counter", wait=60, renew=True):
        count = cache.get("count", 0) + 1
        time.sleep(0.002)
        cache.set("count", count)
    wake("counted")  # As the commit of a job or an event does.
    return count


def count(request):
    return JsonResponse({"count": count_under_lock(), "allowed": limiter.hit("everyone").allowed})


async def acount(request):
    async with Lock("counter", wait=60, renew=True):
        count = await cache.aget("count", 0) + 1
        await asyncio.sleep(0.002)
        await cache.aset("count", count)
    return JsonResponse({"count": count, "allowed": (await limiter.ahit("everyone")).allowed})


def add(request):
    count = request.session.get("n", 0) + 1
    time.sleep(0.002)
    request.session["n"] = count
    return JsonResponse({"count": count})


def resources():
    return {"pid": os.getpid(), "threads": threading.active_count(), "files": len(os.listdir("/dev/fd"))}


def used_application():
    """With `--preload`, workers are forked from a process that has connections and threads already."""
    application = get_wsgi_application()
    count_under_lock()
    return application


urlpatterns = [
    path("count", count),
    path("async/count", acount),
    path("add", add),
    path("resources", lambda request: JsonResponse(resources())),
]
