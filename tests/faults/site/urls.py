"""Every request names its operation in `op`, and says in `pause` how long the view is to take."""

import time

from django.contrib import auth
from django.core.cache import cache
from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from django_redisops import realtime
from django_redisops.exceptions import LockLost
from django_redisops.locks import Lock
from django_redisops.ratelimit import ratelimit, ratelimit_exempt
from tests.faults.history import record
from tests.faults.site.models import Account, Order
from tests.faults.site.queues import jobs, notices, ordered_jobs
from tests.faults.terms import ALGORITHMS, LIMIT, LOCK_LEASE, PERIOD


def login(request):
    auth.login(request, auth.get_user_model().objects.get(pk=request.GET["user"]))
    request.session["head"] = request.GET["op"]
    return HttpResponse()


def write_session(request):
    """Each write names the one it replaces, so a session's writes form a tree that should be a chain."""
    head = request.session.get("head")
    record("session read", op=request.GET["op"], head=head)
    if head is None:
        return HttpResponse(status=401)
    time.sleep(float(request.GET["pause"]))
    request.session["head"] = request.GET["op"]
    return HttpResponse()


def limited(algorithm):
    @ratelimit((LIMIT, PERIOD), key="ip", algorithm=algorithm)
    async def view(request):
        return HttpResponse(await cache.aget_or_set(algorithm, time.time, 1))

    return view


def hold_lock(request):
    op, asked = request.GET["op"], time.time()
    try:
        with Lock(request.GET["name"], lease=LOCK_LEASE, wait=2 * LOCK_LEASE) as lock:
            record("lock taken", op=op, tag=lock.name, asked=asked, fence=lock.fence)
            time.sleep(float(request.GET["pause"]))
            looked = time.time()
            record("lock leaving", op=op, held_at=looked if lock.held else 0)
    except LockLost:
        return HttpResponse(status=409)
    return HttpResponse()


@ratelimit_exempt  # Orders must go on while Redis is down.
def order(request):
    with transaction.atomic():
        account = Account.objects.select_for_update().get(pk=request.GET["account"])
        account.version, account.op = account.version + 1, request.GET["op"]
        account.save()
        fields = {"op": account.op, "account": account.pk, "version": account.version}
        Order.objects.create(**fields)
        jobs.push(fields)
        ordered_jobs.push(fields, shard_key=account.pk)
        realtime.publish(f"account:{account.pk}", fields)
        time.sleep(float(request.GET["pause"]))  # So rows commit in another order than that of their ids.
        if request.GET["outcome"] == "rollback":
            transaction.set_rollback(True)
            return HttpResponse(status=422)
    return HttpResponse()


@ratelimit_exempt  # Else the limit would fail first, and a push would seldom meet an outage.
def notify(request):
    notices.push({"op": request.GET["op"]}, shard_key=int(request.GET["shard"]))
    return HttpResponse()


urlpatterns = [
    path("login", login),
    path("session", write_session),
    path("lock", hold_lock),
    path("order", order),
    path("notice", notify),
    path("events", ratelimit_exempt(realtime.sse_view)),
    *(path(algorithm, limited(algorithm)) for algorithm in ALGORITHMS),
]
