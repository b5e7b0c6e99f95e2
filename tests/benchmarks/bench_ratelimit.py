"""Rate limits

A thousand callers take turns at a `Limiter`. The other rows give what the limit adds to a request, with a
hundred callers. django-ratelimit has no async form, so an async view calls it in a thread.
"""

import itertools
from functools import partial

import pytest
import throttled
import throttled.asyncio
from asgiref.sync import sync_to_async
from django.http import HttpResponse
from django.urls import path
from django.utils.deprecation import MiddlewareMixin
from django_ratelimit import core as their_core
from django_ratelimit.decorators import ratelimit as their_ratelimit
from rest_framework.response import Response
from rest_framework.throttling import AnonRateThrottle
from rest_framework.views import APIView

from django_redisops.ratelimit import Limiter, ratelimit
from tests.benchmarks.floors import COUNT
from tests.benchmarks.handlers import HANDLERS
from tests.benchmarks.harness import Floor, Peer, Tenfold
from tests.benchmarks.timing import Work

PLENTY = 10**6
RATE = f"{PLENTY}/d"  # A new window would change what the peers send, in the middle of a race.
THEIR_NAMES = {"fixed": "fixed_window", "sliding": "sliding_window", "bucket": "token_bucket"}
OUR_MIDDLEWARE = "django_redisops.ratelimit.RateLimitMiddleware"

pytestmark = pytest.mark.django_db(transaction=True)


def for_callers(function, count=1000):
    caller = itertools.cycle([f"10.0.{n // 250}.{n % 250}" for n in range(count)]).__next__
    return lambda: function(caller())


def known_callers(bench, function, count=1000):
    """A first hit is cheaper in django-ratelimit, and dearer in the others."""
    call = for_callers(function, count)
    bench.repeat(call, count)
    return call


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_limit_check(bench, plain_redis, raw, rf, mode):
    library, send = (throttled, raw.call) if mode == "sync" else (throttled.asyncio, raw.acall)
    floor, request = for_callers(partial(send, *raw.script(COUNT))), rf.get("/")

    def their_usage(caller):
        return their_core.get_usage(request, "bench", key=lambda *_: caller, rate=RATE, increment=True)

    for algorithm, their_name in THEIR_NAMES.items():
        limiter = Limiter("bench", RATE, algorithm=algorithm)
        hit = limiter.hit if mode == "sync" else limiter.ahit
        store = library.RedisStore(server=plain_redis.url)
        theirs = library.Throttled(using=their_name, quota=library.per_day(PLENTY), store=store)
        rivals = [Peer("throttled-py", known_callers(bench, theirs.limit), 1.2), Floor("one script", floor)]
        if mode == "sync":
            rivals.append(Tenfold("callers", known_callers(bench, hit, 10_000)))
            if algorithm == "fixed":
                rivals.append(Peer("django-ratelimit", known_callers(bench, their_usage), 3))
        bench.compare(f"`{hit.__name__}`, {algorithm}", known_callers(bench, hit), *rivals)


def is_limited(request):
    return their_core.is_ratelimited(request, "bench", key="ip", rate=RATE, increment=True)


class TheirMiddleware(MiddlewareMixin):
    def process_view(self, request, view, args, kwargs):
        return HttpResponse(status=429) if is_limited(request) else None


def view(request):
    return HttpResponse("ok")


async def aview(request):
    return HttpResponse("ok")


async def their_aview(request):
    return HttpResponse(status=429) if await sync_to_async(is_limited)(request) else await aview(request)


class Api(APIView):
    authentication_classes = permission_classes = ()

    def get(self, request):
        return Response("ok")


class Throttle(AnonRateThrottle):
    rate = RATE


VIEWS = {
    "sync": view,
    "sync/ours": ratelimit(RATE, key="ip")(view),
    "sync/theirs": their_ratelimit(key="ip", rate=RATE)(view),
    "async": aview,
    "async/ours": ratelimit(RATE, key="ip")(aview),
    "async/theirs": their_aview,
    "drf": Api.as_view(),
    "drf/theirs": Api.as_view(throttle_classes=[Throttle]),
}
urlpatterns = [path(route, each) for route, each in VIEWS.items()]


@pytest.mark.urls(__name__)
@pytest.mark.parametrize(("interface", "kind"), itertools.product(HANDLERS, ["sync", "async", "drf"]))
def test_a_limited_request(bench, configure, interface, kind):
    configure(RATE_LIMIT=RATE)

    def requests(route, *middleware, less=None):
        get = HANDLERS[interface](MIDDLEWARE=middleware)
        return Work(known_callers(bench, lambda caller: get(f"/{route}", address=caller), 100), less=less)

    if kind == "drf":
        ways = {"DRF": ([kind, OUR_MIDDLEWARE], "DRF's throttle", ["drf/theirs"])}
    else:
        ways = {
            f"`@ratelimit`, {kind} view": ([f"{kind}/ours"], "django-ratelimit", [f"{kind}/theirs"]),
            f"Middleware, {kind} view": (
                [kind, OUR_MIDDLEWARE],
                "django-ratelimit",
                [kind, f"{__name__}.TheirMiddleware"],
            ),
        }
    for name, (ours, peer, theirs) in ways.items():
        bare = requests(kind)
        bench.compare(
            f"{name}, {interface}",
            requests(*ours, less=bare),
            Peer(peer, requests(*theirs, less=bare)),
            rounds=31,
        )
