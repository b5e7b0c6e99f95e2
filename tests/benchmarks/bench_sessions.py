"""Sessions outside a request

The peer is Django's cache engine on django-redis, which neither refuses a stale save nor lists a user's
sessions.
"""

import itertools
import json
from urllib.request import Request, urlopen

import pytest
from django.contrib.sessions.backends.cache import SessionStore as TheirStore

from django_redisops.sessions import SessionStore, end_sessions, sessions_for
from tests.benchmarks.harness import SMALL, Floor, Peer, Tenfold
from tests.benchmarks.timing import Work
from tests.support.stack import whole_stack  # noqa: F401
from tests.support.waiting import in_parallel

pytestmark = pytest.mark.django_db(transaction=True)

user_ids = itertools.count(1)


def create(engine, data, user_id=None):
    store = engine()
    store.update({"_auth_user_id": str(user_id or next(user_ids)), "n": 0, **data})
    store.save()
    return store.session_key


def load(store):
    assert store["n"] >= 0


def change(store):
    store["n"] += 1
    store.save()


async def aload(store):
    assert await store.aget("n") >= 0


async def achange(store):
    await store.aset("n", await store.aget("n") + 1)
    await store.asave()


@pytest.mark.parametrize(
    ("name", "action"),
    [("Load", load), ("Load and save", change), ("Load, async", aload), ("Load and save, async", achange)],
    ids=["load", "save", "aload", "asave"],
)
def test_a_store(bench, raw, name, action):
    def contenders(data):
        def on(engine):
            key = create(engine, data)
            return lambda: action(engine(key))

        def bare():
            loaded = json.loads(raw.call("GET", id(data)))
            if action is change:
                raw.call("SET", id(data), json.dumps(loaded))

        raw.call("SET", id(data), json.dumps(data))
        floors = [Floor("bare JSON", bare)] if action in (load, change) else []
        return on(SessionStore), Peer("cache engine", on(TheirStore)), *floors

    bench.compare_payloads(name, contenders)


def test_creating_listing_and_ending(bench):
    theirs = Peer("cache engine", lambda: create(TheirStore, SMALL))
    bench.compare("Create", lambda: create(SessionStore, SMALL), theirs)

    def on_sessions(function, count, left):
        user_id = next(user_ids)

        def log_in():
            for _ in range(count - len(sessions_for(user_id))):
                create(SessionStore, SMALL, user_id)

        return Work(lambda: function(user_id), count, log_in, lambda: len(sessions_for(user_id)) == left)

    for function, kept in [(sessions_for, 1), (end_sessions, 0)]:
        ours, tenfold = (on_sessions(function, count, kept * count) for count in (10, 100))
        bench.compare(f"`{function.__name__}`, for each of 10", ours, Tenfold("sessions", tenfold))


def test_parallel_requests_on_one_session(bench, processes, configure):
    configure(SESSION_READONLY=["GET"], RATE_LIMIT=None)
    url, key = processes.gunicorn(workers=1, threads=12).url, create(SessionStore, {})

    def burst(path, method, count):
        request = Request(url + path, method=method, headers={"Cookie": f"sessionid={key}"})
        return Work(lambda: in_parallel(lambda _: urlopen(request).read(), count), before=lambda: None)

    reads, writes = burst("/slow-read", "GET", 12), burst("/add?sleep=0.05", "POST", 6)
    bench.compare("Twelve parallel read-only requests of 200 ms", reads, within=0.3, rounds=3)
    bench.compare("Six parallel locked requests of 50 ms", writes, within=0.45, rounds=3)
    assert SessionStore(key)["n"] == 6 * 4
