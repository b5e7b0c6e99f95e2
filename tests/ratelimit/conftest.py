import time
import types

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.urls import path

from django_redisops import signals
from django_redisops.core import Script, commands
from django_redisops.ratelimit import budgets

OURS = "django_redisops.ratelimit.RateLimitMiddleware"
STACK = [
    "django_redisops.sessions.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    OURS,
]
DAY_MS = 86_400_000


class Clock:
    """Stands in for Redis's TIME in the real script. It runs far ahead, so that no key expires by itself."""

    def __init__(self):
        self.ms = (int(time.time() * 1000) // DAY_MS + 1000) * DAY_MS

    def advance(self, seconds):
        self.ms += round(seconds * 1000)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    source = commands._read("ratelimit/lua/judge.lua")
    assert source.count("now_us() / 1000") == 1
    with monkeypatch.context() as patch:
        patch.setattr(commands, "_read", lambda path: source.replace("now_us() / 1000", "table.remove(ARGV)"))
        script = Script("")
    monkeypatch.setattr(budgets, "_JUDGE", lambda keys, *claims: script(keys, *claims, clock.ms))
    return clock


@pytest.fixture
def serve(settings, clock):
    """Give each view the path of its name, behind our middleware, with the clock stopped."""
    settings.SESSION_ENGINE = "django_redisops.sessions"
    settings.MIDDLEWARE = STACK

    def serve(*patterns, **views):
        module = types.ModuleType("urls")
        module.urlpatterns = [*patterns, *(path(name, view, name=name) for name, view in views.items())]
        settings.ROOT_URLCONF = module

    return serve


@pytest.fixture(params=["with the middleware", "decorator alone"])
def either_way(request, serve, settings):
    if request.param == "decorator alone":
        settings.MIDDLEWARE = STACK[:-1]


@pytest.fixture
def log_in(db):
    def log_in(name):
        client = Client()
        client.user = User.objects.create_user(name)
        client.force_login(client.user)
        return client

    return log_in


@pytest.fixture
def announced():
    seen = []

    def receiver(request, decision, **kwargs):
        seen.append((request, decision))

    signals.rate_limited.connect(receiver)
    yield seen
    signals.rate_limited.disconnect(receiver)
