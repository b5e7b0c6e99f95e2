"""What the view answers in place of a stream."""

import subprocess
import sys

import pytest
from django.db import OperationalError
from django.test import AsyncClient

from django_redisops import realtime
from django_redisops.realtime import history
from tests.realtime.support import run

pytestmark = pytest.mark.urls("tests.realtime.site")


def test_no_token_no_access(client):
    for query in ({}, {"channel": "c"}, {"token": realtime.token(None, "c")[:-1]}):
        response = run(AsyncClient().get("/events/", query))
        assert (response.status_code, response.streaming) == (403, False)
    assert client.post("/events/").status_code == 405


def test_under_wsgi_the_view_explains_that_it_needs_asgi(client):
    response = client.get("/events/", {"token": realtime.token(None, "c")})
    assert (response.status_code, response.streaming) == (501, False)
    assert "need an ASGI server" in response.json()["detail"]


def test_a_malformed_cursor():
    response = run(AsyncClient().get("/events/", {"token": realtime.token(None, ["a", "b"]), "cursor": "7"}))
    assert response.status_code == 400
    assert "several channels" in response.json()["detail"]


def test_a_database_outage_is_a_503(monkeypatch):
    def fail(*args):
        raise OperationalError

    monkeypatch.setattr(history, "heads", fail)
    response = run(AsyncClient().get("/events/", {"token": realtime.token(None, "c")}))
    assert (response.status_code, response["Retry-After"]) == (503, "1")


def test_imports_need_neither_settings_nor_channels():
    code = (
        "import os, sys; os.environ.pop('DJANGO_SETTINGS_MODULE', None)\n"
        "import django_redisops.contrib.channels\n"
        "for name in [name for name in sys.modules if name.startswith(('channels', 'django_redisops'))]:\n"
        "    del sys.modules[name]\n"
        "sys.modules['channels'] = None\n"
        "import django_redisops.realtime, django\n"
        "os.environ['DJANGO_SETTINGS_MODULE'] = 'tests.settings'; django.setup()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env={"TEST_DATABASE": "sqlite"})


@pytest.mark.parametrize("has_session", [False, True])
def test_the_default_rate_limit_applies_but_does_not_keep_clients_out_while_redis_is_down(
    settings, configure, own_redis, has_session
):
    settings.SESSION_ENGINE = "django_redisops.sessions"
    settings.MIDDLEWARE = [
        "django_redisops.sessions.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django_redisops.ratelimit.RateLimitMiddleware",
        "django_redisops.visits.LastVisitMiddleware",
    ]
    configure(RATE_LIMIT="0/m")

    def connect():
        client = AsyncClient()
        if has_session:
            client.cookies[settings.SESSION_COOKIE_NAME] = "a" * 32
        response = run(client.get("/events/", {"token": realtime.token(None, "c"), "cursor": "0"}))
        return response.status_code, list(response.cookies)

    assert connect()[0] == 429
    own_redis.stop()
    assert connect() == (200, [])


@pytest.mark.django_db(transaction=True)
def test_middleware_can_wrap_the_body(async_rf):
    async def first_part():
        response = await realtime.sse_view(
            async_rf.get("/", {"token": realtime.token(None, "a"), "cursor": 0})
        )
        response.streaming_content = (part.decode().upper() async for part in response.streaming_content)
        return await anext(aiter(response))

    assert b"EVENT: READY" in run(first_part())
