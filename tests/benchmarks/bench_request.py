"""What the session, rate-limit and last-visit middlewares add to a logged-in request."""

import asyncio
import io
import itertools
from importlib import import_module

import pytest
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings

from django_redisops import conf
from django_redisops.core import get_server
from django_redisops.visits.pending import queue as visits
from tests.benchmarks.harness import race
from tests.benchmarks.request_site import RATE, STACKS, session_data

# With 25 batches of users nobody returns within a second, so every request has a visit to note.
BATCHES = 25
BATCH_SIZE = {"WSGI": 150, "ASGI": 30}

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def site(settings, configure, plain_redis):
    settings.ROOT_URLCONF = "tests.benchmarks.request_site"
    settings.CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": plain_redis.url}}
    configure(RATE_LIMIT=RATE)


def log_users_in(engine, count):
    for user_id in range(count):
        store = import_module(engine).SessionStore()
        store.update(session_data(user_id))
        store.create()
        yield f"sessionid={store.session_key}"


def wsgi_batch(handler, path, cookies):
    def start_response(status, headers):
        assert status == "200 OK"

    for cookie in cookies:
        environ = {
            "REQUEST_METHOD": "GET",
            "PATH_INFO": path,
            "HTTP_COOKIE": cookie,
            "wsgi.input": io.BytesIO(),
        }
        handler(environ | {"REMOTE_ADDR": "127.0.0.1"}, start_response).close()


async def asgi_batch(handler, path, cookies):
    async def send(message):
        assert message.get("status", 200) == 200

    for cookie in cookies:
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request"})
        scope = {"type": "http", "method": "GET", "path": path, "headers": [(b"cookie", cookie.encode())]}
        await handler(scope | {"client": ("127.0.0.1", 1)}, incoming.get, send)


@pytest.mark.parametrize("interface", ["WSGI", "ASGI"])
def test_added_cost(report, interface):
    sites, size = {}, BATCH_SIZE[interface]
    for name, stack in STACKS.items():
        with override_settings(**stack):
            handler = WSGIHandler() if interface == "WSGI" else ASGIHandler()
        engine = stack.get("SESSION_ENGINE")
        sites[name] = handler, list(log_users_in(engine, size * BATCHES)) if engine else ["sessionid=none"]
    wsgi_or_asgi = {"WSGI": wsgi_batch, "ASGI": lambda *args: runner.run(asgi_batch(*args))}[interface]
    turns = {name: itertools.cycle(cookies) for name, (_, cookies) in sites.items()}

    def measure(path):
        batches = {
            name: lambda name=name: wsgi_or_asgi(sites[name][0], path, itertools.islice(turns[name], size))
            for name in sites
        }
        times = race(batches, calls=1, rounds=BATCHES - 1)
        return {
            name: [(each - bare) / size for each, bare in zip(times[name], times["bare"], strict=True)]
            for name in sites
        }

    with asyncio.Runner() as runner:
        conf.reset()  # Forget whose sessions these are.
        added = measure("/read")
        name = f"{interface} request, session new to the process"
        report.compare(name, ours=added["ours"], peer="locked peers", theirs=added["locked peers"], target=1)
        for path in ("/read", "/write"):
            before = get_server().round_trips
            added = measure(path)
            name = f"{interface} request, {path[1:]}"
            report.compare(
                name, ours=added["ours"], peer="locked peers", theirs=added["locked peers"], target=2, goal=3
            )
            report.compare(
                name,
                ours=added["ours"],
                peer="unlocked peers",
                theirs=added["unlocked peers"],
                target=1,
                goal=2,
            )
            report.note(f"{name}: {(get_server().round_trips - before) / (BATCHES * size):.2f} round trips")
    assert visits.depth() == size * BATCHES
    report.assert_targets_met()
