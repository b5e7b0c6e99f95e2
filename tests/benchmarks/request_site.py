"""The same views under each stack of middleware that the request benchmarks compare."""

import json
import time
from importlib import import_module

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.http import HttpResponse
from django.urls import path
from django.utils.deprecation import MiddlewareMixin
from django_ratelimit.core import is_ratelimited
from django_redis import get_redis_connection

from django_redisops.sessions import session_readonly
from tests.benchmarks.floors import COUNT, UNLOCK

RATE = "1000000/d"
AUTH = "django.contrib.auth.middleware.AuthenticationMiddleware"
PEER = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    AUTH,
    f"{__name__}.PeerLimit",
    f"{__name__}.PeerVisit",
]
STACKS = {
    "bare": {"MIDDLEWARE": [f"{__name__}.PlainDictSession", AUTH]},
    "floor": {"MIDDLEWARE": [f"{__name__}.BareScripts", AUTH]},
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


LOAD = "redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', 30000) return redis.call('GET', KEYS[2])"
FINISH = f"""
redis.call('ZADD', KEYS[3], 'NX', ARGV[2], ARGV[3])
if ARGV[4] then redis.call('SET', KEYS[2], ARGV[4], 'EX', 7200) end
{UNLOCK}"""


def log_in(stack, user_ids, extra=None):
    """Each user's cookie."""
    cookies = []
    for user_id in user_ids:
        key, data = (
            f"{user_id:032}",
            {
                "_auth_user_id": str(user_id),
                "_auth_user_backend": "django.contrib.auth.backends.ModelBackend",
                "_auth_user_hash": "0" * 64,
                "n": 0,
                **(extra or {}),
            },
        )
        if engine := STACKS[stack].get("SESSION_ENGINE"):
            store = import_module(engine).SessionStore()
            store.update(data)
            store.create()
            key = store.session_key
        elif stack == "floor":
            settings.RAW_REDIS.call("SET", key, json.dumps(data))
        cookies.append(f"sessionid={key}")
    return cookies


class DictSession(dict):
    async def aget(self, key):
        return self[key]

    async def aset(self, key, value):
        self[key] = value


class EitherWay:
    sync_capable = async_capable = True

    def __init__(self, get_response):
        self.get_response = get_response
        self.is_async = iscoroutinefunction(get_response)
        if self.is_async:
            markcoroutinefunction(self)


class PlainDictSession(EitherWay):
    def __call__(self, request):
        request.session = DictSession(n=0)
        return self.get_response(request)


class BareScripts(EitherWay):
    """Our three round trips and nothing else: count; lock and load; note the visit, save and release."""

    def __init__(self, get_response):
        super().__init__(get_response)
        self.raw = raw = settings.RAW_REDIS
        self.count, self.load, self.finish = raw.script(COUNT), raw.script(LOAD, 2), raw.script(FINISH, 3)

    def __call__(self, request):
        key = request.COOKIES["sessionid"]
        if self.is_async:
            return self.acall(request, key)
        self.raw.call(*self.count, f"count:{key}")
        request.session = DictSession(json.loads(self.raw.call(*self.load, f"lock:{key}", key, "token")))
        response = self.get_response(request)
        self.raw.call(*self.finishing(request, key))
        return response

    async def acall(self, request, key):
        await self.raw.acall(*self.count, f"count:{key}")
        data = await self.raw.acall(*self.load, f"lock:{key}", key, "token")
        request.session = DictSession(json.loads(data))
        response = await self.get_response(request)
        await self.raw.acall(*self.finishing(request, key))
        return response

    def finishing(self, request, key):
        changes = [json.dumps(request.session)] if request.path.endswith("write") else []
        return *self.finish, f"lock:{key}", key, "bare-visits", "token", time.time(), key, *changes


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


async def aread(request):
    return HttpResponse(str(await request.session.aget("n")))


async def awrite(request):
    await request.session.aset("n", await request.session.aget("n") + 1)
    return HttpResponse(str(await request.session.aget("n")))


urlpatterns = [
    path("sync/read", read),
    path("sync/write", write),
    path("async/read", aread),
    path("async/write", awrite),
    path("readonly", session_readonly(lambda request: read(request))),
    path("refused", write),
]
