"""The same two views under each stack of middleware that the request benchmarks compare."""

import time

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.http import HttpResponse
from django.urls import path
from django.utils.deprecation import MiddlewareMixin
from django_ratelimit.core import is_ratelimited
from django_redis import get_redis_connection

RATE = "100000/m"
AUTH = "django.contrib.auth.middleware.AuthenticationMiddleware"
PEER = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    AUTH,
    f"{__name__}.PeerLimit",
    f"{__name__}.PeerVisit",
]
STACKS = {
    "bare": {"MIDDLEWARE": [f"{__name__}.PlainDictSession", AUTH]},
    "ours": {
        "SESSION_ENGINE": "django_redisops.sessions",
        "MIDDLEWARE": [
            "django_redisops.sessions.SessionMiddleware",
            AUTH,
            "django_redisops.ratelimit.RateLimitMiddleware",
            "django_redisops.visits.LastVisitMiddleware",
        ],
    },
    "unlocked peers": {"SESSION_ENGINE": "django.contrib.sessions.backends.cache", "MIDDLEWARE": PEER},
    "locked peers": {
        "SESSION_ENGINE": "django.contrib.sessions.backends.cache",
        "MIDDLEWARE": [f"{__name__}.PeerLock", *PEER],
    },
}


def session_data(user_id):
    return {
        "_auth_user_id": str(user_id),
        "_auth_user_backend": "django.contrib.auth.backends.ModelBackend",
        "_auth_user_hash": "0" * 64,
        "n": 0,
    }


def PlainDictSession(get_response):
    def middleware(request):
        request.session = {"n": 0}
        return get_response(request)

    return markcoroutinefunction(middleware) if iscoroutinefunction(get_response) else middleware


PlainDictSession.sync_capable = PlainDictSession.async_capable = True


# The peers take the user's id from the session, as we do: `request.user` would cost them a query.
class PeerLimit(MiddlewareMixin):
    def process_view(self, request, view, args, kwargs):
        group, user_id = request.resolver_match.route, request.session["_auth_user_id"]
        if is_ratelimited(request, group=group, key=lambda *_: user_id, rate=RATE, increment=True):
            return HttpResponse(status=429)


class PeerVisit(MiddlewareMixin):
    def __init__(self, get_response):
        super().__init__(get_response)
        self.redis = get_redis_connection()

    def process_response(self, request, response):
        self.redis.zadd("visits", {request.session["_auth_user_id"]: time.time() + 180}, nx=True)
        return response


class PeerLock(MiddlewareMixin):
    def __init__(self, get_response):
        super().__init__(get_response)
        self.redis = get_redis_connection()

    def process_request(self, request):
        request.lock = self.redis.lock(f"lock:{request.COOKIES['sessionid']}", timeout=30, thread_local=False)
        request.lock.acquire()

    def process_response(self, request, response):
        request.lock.release()
        return response


def read(request):
    return HttpResponse(str(request.session["n"]))


def write(request):
    request.session["n"] += 1
    return HttpResponse(str(request.session["n"]))


urlpatterns = [path("read", read), path("write", write)]
