"""The contenders in one site. A separate process serves `publish`."""

import functools
import json
import time

import redis
from django.conf import settings
from django.http import JsonResponse
from django.urls import path
from django_eventstream import send_event
from django_eventstream.views import events

from django_redisops import realtime
from tests.realtime.site import insides

_client = functools.cache(lambda: redis.Redis(**settings.EVENTSTREAM_REDIS))
PUBLISHERS = {
    "ours": realtime.publish,
    "theirs": lambda channel, data: send_event(channel, "message", data),
    "bare": lambda channel, data: _client().publish(f"bare:{channel}", json.dumps(data)),
}


def publish(request, who, channel, count):
    """The last event ends with the request's `mark`."""
    data, started = json.loads(request.body), time.monotonic()
    for left in reversed(range(count)):
        PUBLISHERS[who](channel, data | {"mark": "" if left else request.GET["mark"]})
    return JsonResponse({"started": started, "committed": time.monotonic()})


urlpatterns = [
    path("ours/", realtime.sse_view),
    path("theirs/", events),
    path("publish/<who>/<channel>/<int:count>/", publish),
    path("insides/", insides),
]
