"""One limit check, and one limited request, beside throttled-py and django-ratelimit."""

import asyncio
import itertools
import logging
import types

import pytest
import throttled
import throttled.asyncio
from django.contrib.auth.models import User
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from django_ratelimit import core as their_core
from django_ratelimit.decorators import ratelimit as their_ratelimit

from django_redisops.ratelimit import Limiter, ratelimit
from tests.benchmarks.harness import race

PLENTY = 10**6
THEIR_NAMES = {"fixed": "fixed_window", "sliding": "sliding_window", "bucket": "token_bucket"}


@pytest.fixture(autouse=True)
def their_cache(settings, plain_redis):
    settings.CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": plain_redis.url}}


def callers():
    return itertools.cycle([f"10.0.{n // 250}.{n % 250}" for n in range(1000)]).__next__


def their_throttle(library, url, algorithm):
    return library.Throttled(
        using=THEIR_NAMES[algorithm], quota=library.per_min(PLENTY), store=library.RedisStore(server=url)
    )


def ok(request):
    return HttpResponse("ok")


def test_a_limit_check(report, plain_redis, rf):
    caller, request = callers(), rf.get("/")
    for algorithm in THEIR_NAMES:
        ours = Limiter("bench", f"{PLENTY}/m", algorithm=algorithm)
        theirs = their_throttle(throttled, plain_redis.url, algorithm)
        contenders = {"ours": lambda: ours.hit(caller()), "throttled-py": lambda: theirs.limit(caller())}  # noqa: B023
        if algorithm == "fixed":
            contenders["django-ratelimit"] = lambda: their_core.get_usage(
                request, "bench", key=lambda *_: caller(), rate=f"{PLENTY}/m", increment=True
            )
        times = race(contenders, calls=300, rounds=21)
        for peer, target in {"throttled-py": 1.2, "django-ratelimit": 3}.items():
            if peer in times:
                name = f"limit check, {algorithm}"
                report.compare(name, ours=times["ours"], peer=peer, theirs=times[peer], target=target)
    report.assert_targets_met()


def test_an_async_limit_check(report, plain_redis):
    caller, ours = callers(), Limiter("bench", f"{PLENTY}/m")
    theirs = their_throttle(throttled.asyncio, plain_redis.url, "fixed")

    async def hundred(hit):
        for _ in range(100):
            await hit(caller())

    with asyncio.Runner() as loop:
        contenders = {"ours": ours.ahit, "theirs": theirs.limit}
        times = race(
            {name: lambda hit=hit: loop.run(hundred(hit)) for name, hit in contenders.items()}, calls=2
        )
    each = {name: [time / 100 for time in samples] for name, samples in times.items()}
    report.compare(
        "limit check, async", ours=each["ours"], peer="throttled-py", theirs=each["theirs"], target=1.2
    )
    report.assert_targets_met()


def test_a_decorated_view(report, rf):
    caller, request = callers(), rf.get("/")

    def call(view):
        request.META["REMOTE_ADDR"] = caller()
        assert view(request).status_code == 200

    ours, theirs = ratelimit(f"{PLENTY}/m", key="ip")(ok), their_ratelimit(key="ip", rate=f"{PLENTY}/m")(ok)
    times = race({"ours": lambda: call(ours), "theirs": lambda: call(theirs)}, calls=300)
    report.compare("decorated view", ours=times["ours"], peer="django-ratelimit", theirs=times["theirs"])


@pytest.mark.django_db(transaction=True)
def test_a_refusal_costs_less_than_an_allowed_request(report, settings, configure, rf, monkeypatch):
    def count_in_session(request):
        request.session["n"] = request.session.get("n", 0) + 1
        return HttpResponse("ok")

    urls = types.ModuleType("urls")
    urls.urlpatterns = [path(name, count_in_session) for name in ("allowed", "refused")] + [path("empty", ok)]
    settings.ROOT_URLCONF = urls
    settings.SESSION_ENGINE = "django_redisops.sessions"
    settings.MIDDLEWARE = [
        "django_redisops.sessions.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django_redisops.ratelimit.RateLimitMiddleware",
    ]
    configure(RATE_LIMIT=f"{PLENTY}/m", RATE_LIMIT_RULES={"/refused": "1/3650d"})
    # Django logs every 4xx, and pytest's handlers would format and keep each record.
    monkeypatch.setattr("django.utils.log.request_logger.propagate", False)
    monkeypatch.setattr("django.utils.log.request_logger.handlers", [logging.NullHandler()])
    client, handler = Client(), WSGIHandler()
    client.force_login(User.objects.create_user("ann"))
    rf.cookies = client.cookies

    def get(url, status):
        assert handler.get_response(rf.get(url)).status_code == status

    get("/refused", 200)
    expected = {"/refused": 429, "/allowed": 200, "/empty": 200}
    times = race({url: lambda sent=(url, status): get(*sent) for url, status in expected.items()}, calls=200)
    refused = times["/refused"]
    report.compare("refusal", ours=refused, peer="an allowed request", theirs=times["/allowed"], target=1)
    report.compare("refusal", ours=refused, peer="an allowed, empty view", theirs=times["/empty"])
    report.assert_targets_met()
