"""Both contenders in one site. A separate process serves `publish`."""

import time

from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from django_eventstream import send_event
from django_eventstream.views import events

from django_redisops import realtime
from tests.benchmarks.harness import race
from tests.realtime.site import insides

PUBLISHERS = {
    "ours": lambda channel, data: realtime.publish(channel, data),
    "theirs": lambda channel, data: send_event(channel, "message", data),
}
DATA = {"order": 7, "status": "paid", "total": "19.90"}


def publish(request, who, count):
    """The last event carries the request's `mark`."""
    started = time.monotonic()
    for left in reversed(range(count)):
        PUBLISHERS[who]("delivery", DATA | {"mark": "" if left else request.GET["mark"]})
    return JsonResponse({"started": started, "committed": time.monotonic()})


def race_publishers(request, per_transaction):
    def contender(publish_one):
        def one_transaction():
            with transaction.atomic():
                for _ in range(per_transaction):
                    publish_one(f"race-{per_transaction}", DATA)

        return one_transaction if per_transaction > 1 else lambda: publish_one("race", DATA)

    contenders = {who: contender(publish_one) for who, publish_one in PUBLISHERS.items()}
    times = race(contenders, calls=max(1, 100 // per_transaction), rounds=3 if per_transaction > 1 else 9)
    return JsonResponse({who: [each / per_transaction for each in rounds] for who, rounds in times.items()})


urlpatterns = [
    path("ours/", realtime.sse_view),
    path("theirs/", events, {"channels": ["delivery"]}),
    path("publish/<who>/<int:count>/", publish),
    path("race/<int:per_transaction>/", race_publishers),
    path("insides/", insides),
]
