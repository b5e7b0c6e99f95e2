"""Both contenders in one site. A separate process serves `publish`."""

import json
import time

from django.http import JsonResponse
from django.urls import path
from django_eventstream import send_event
from django_eventstream.views import events

from django_redisops import realtime
from tests.realtime.site import insides

PUBLISHERS = {"ours": realtime.publish, "theirs": lambda channel, data: send_event(channel, "message", data)}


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
