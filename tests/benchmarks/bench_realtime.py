"""Realtime

The peer is django-eventstream with its database storage and Redis fan-out. It has no WebSocket, batch or
async form. Delivery is timed from the first `publish` until every client of one uvicorn process has the last
event. Its floor stores nothing, but writes each event by itself, so a batch can beat it.
"""

import base64
import contextlib
import dataclasses
import secrets
import selectors
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
from asgiref.sync import sync_to_async
from django.conf import settings

from django_redisops import realtime
from tests.benchmarks.calls import atomically
from tests.benchmarks.floors import Table
from tests.benchmarks.harness import HUGE, LARGE, SMALL, Floor, Peer, Tenfold, Tenth
from tests.benchmarks.timing import Work
from tests.realtime.support import Site, allow_open_files
from tests.support.servers import private_postgres

PEER = "django-eventstream"
DJANGO = "django.core.asgi:get_asgi_application"
STORAGE = "django_eventstream.storage.DjangoModelStorage"


@pytest.mark.django_db(transaction=True)
def test_publishing(bench, settings, install, plain_redis):
    settings.EVENTSTREAM_STORAGE_CLASS = STORAGE
    settings.EVENTSTREAM_REDIS = {"host": "127.0.0.1", "port": plain_redis.port}
    install("django_eventstream")
    from django_eventstream import eventstream

    assert eventstream.redis_client, "It was imported before its settings."
    table, theirs = Table(), partial(eventstream.send_event, "news", "message")

    def contenders(wrap, data):
        peer = Peer(PEER, wrap(partial(theirs, data)), 5 if data is SMALL else 1)
        floor = Floor("one INSERT", wrap(partial(table.insert, data)))
        return wrap(partial(realtime.publish, "news", data)), peer, floor

    bench.compare_payloads("`publish`", partial(contenders, Work))
    in_one = contenders(lambda call: Work(atomically(call, 100), 100), SMALL)
    bench.compare("`publish`, 100 to a transaction", *in_one, rounds=5)
    in_a_thread = Peer(PEER, partial(sync_to_async(theirs), SMALL))
    bench.compare("`apublish`", partial(realtime.apublish, "news", SMALL), in_a_thread)
    ours, tenfold = (Work(partial(realtime.publish_many, [("news", SMALL)] * n), n) for n in (100, 1000))
    bench.compare("`publish_many`, for each of 100", ours, Tenfold("events", tenfold))


class Crowd:
    """Clients of one channel: bare sockets, so that they take as little as possible of the machine."""

    def __init__(self, stage, site, who, count, websocket=False):
        self.stage, self.site, self.who, self.websocket = stage, site, who, websocket
        self.channel, self.clients = secrets.token_hex(4), []
        self.selector = stage.enter_context(selectors.DefaultSelector())
        self.grow(count)

    def grow(self, count, own_channels=False):
        for start in range(0, count, 50):
            new = [self.connect([f"user:{n}"] * own_channels) for n in range(start, min(count, start + 50))]
            self.wait_for(b"event: stream-open" if self.who == "theirs" else b'"ready"', new)
            self.clients += new

    def connect(self, more_channels):
        query = f"channel={self.channel}&token={realtime.token(None, [self.channel, *more_channels])}"
        lines = [f"GET /{'events' if self.websocket else self.who}/?{query} HTTP/1.1", "Host: localhost"]
        if self.websocket:
            lines += ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
            lines += [f"Sec-WebSocket-Key: {base64.b64encode(secrets.token_bytes(16)).decode()}"]
        client = self.stage.enter_context(socket.create_connection(("127.0.0.1", self.site.port)))
        client.sendall("\r\n".join([*lines, "", ""]).encode())
        self.selector.register(client, selectors.EVENT_READ)
        return client

    def wait_for(self, mark, clients):
        tails = dict.fromkeys(clients, b"")
        while tails:
            readable = self.selector.select(60)
            assert readable, f"{len(tails)} clients still wait"
            for key, _ in readable:
                data = key.fileobj.recv(1 << 18)
                assert data, self.site.server.output[-2000:]
                if key.fileobj in tails:
                    tails[key.fileobj] = tails[key.fileobj][-len(mark) :] + data
                    if mark in tails[key.fileobj]:
                        del tails[key.fileobj]

    def delivery(self, events=1, data=SMALL, units=1, since="started"):
        def deliver():
            mark = secrets.token_hex(8)
            url = f"/publish/{self.who}/{self.channel}/{events}/?mark={mark}"
            with ThreadPoolExecutor(1) as thread:
                reply = thread.submit(self.stage.publisher.post, url, json=data)
                self.wait_for(mark.encode(), self.clients)
                arrived = time.monotonic()
            return arrived - reply.result().json()[since]

        return Work(deliver, units, clocked=True, counted=False)


class Stage(contextlib.ExitStack):
    """A database, a relay and a publisher. The peer holds a database connection for each of its clients."""

    def start(self, processes, redis_port):
        allow_open_files(12_000)
        address = self.enter_context(private_postgres("fsync=off", "autovacuum=off", "max_connections=1200"))
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "CONN_MAX_AGE": None}
        self.processes = processes
        self.settings = {
            "DATABASES": {"default": database | address},
            "INSTALLED_APPS": [*settings.INSTALLED_APPS[1:3], "django_redisops", "django_eventstream"],
            "MIDDLEWARE": [],
            "ROOT_URLCONF": "tests.benchmarks.realtime_site",
            "EVENTSTREAM_STORAGE_CLASS": STORAGE,
            "EVENTSTREAM_REDIS": {"host": "127.0.0.1", "port": redis_port},
        }
        self.callback(processes.kill_all)
        processes.manage("migrate", **self.settings).finish()
        processes.manage("redisops_outbox", **self.settings)
        url = processes.gunicorn(workers=1, threads=1, **self.settings).url
        self.publisher = self.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))

    def serve(self, *application):
        site = Site(self.processes)
        site.start(*application, **self.settings)
        return site


@pytest.fixture
def stage(bench, processes, plain_redis):
    with Stage() as stage:
        stage.start(processes, plain_redis.port)
        yield stage


def idle(work):
    """Wake-ups that follow one another closely are held back, to be sent together."""
    return dataclasses.replace(work, before=lambda: time.sleep(0.05))


def test_delivery(bench, stage):
    sites = {who: stage.serve(DJANGO) for who in ("ours", "theirs")}
    sites["bare"] = stage.serve("tests.benchmarks.realtime_floor:FanOut")

    def crowds(count):
        return [Crowd(stage, site, who, count) for who, site in sites.items()]

    def compare(name, crowds, *rivals, target=1, rounds=21, **what):
        ours, theirs, bare = (crowd.delivery(**what) for crowd in crowds)
        bench.compare(
            f"SSE, {name}",
            ours,
            Peer(PEER, theirs, target),
            Floor("bare pub/sub", bare),
            *rivals,
            rounds=rounds,
        )

    one, hundred = crowds(1), crowds(100)
    compare("one event to one client", one, rounds=101)
    bench.compare("SSE, from commit to one client, idle", idle(one[0].delivery(since="committed")))
    compare(
        "5 kB to 100 clients", hundred, Tenfold("bytes", hundred[0].delivery(data=HUGE, units=10)), data=LARGE
    )
    tenth = Tenth("events", hundred[0].delivery(10, units=0.1))
    compare("100 events to 100 clients", hundred, tenth, events=100, target=2, rounds=3)
    tenth = Tenth("clients", hundred[0].delivery(units=0.1))
    compare("one event to 1,000 clients", crowds(1000), tenth, target=2)


def test_websockets(bench, stage):
    site = stage.serve()
    one, hundred, thousand = (Crowd(stage, site, "ours", count, websocket=True) for count in (1, 100, 1000))
    bench.compare("WebSocket, from commit to one client, idle", idle(one.delivery(since="committed")))
    tenth = Tenth("events", hundred.delivery(10, units=0.1))
    bench.compare("WebSocket, 100 events to 100 clients", hundred.delivery(100), tenth, rounds=3)
    tenth = Tenth("clients", hundred.delivery(units=0.1))
    bench.compare("WebSocket, one event to 1,000 clients", thousand.delivery(), tenth)


def test_idle_clients(bench, stage):
    """Each follows a channel of its own besides a common one, which is the costlier case."""
    crowd = Crowd(stage, site := stage.serve(DJANGO), "ours", 50)
    before = site.insides()["memory"]
    crowd.grow(4950, own_channels=True)
    after = site.insides()
    crowd.delivery().call()
    each = (after["memory"] - before) / 4950 / 1024
    bench.note(
        f"In one process, 5,000 idle clients take {each:.0f} KiB each, and "
        f"{after['memory'] / 2**20:.0f} MiB and {after['threads']} threads in all.",
        met=after["threads"] < 10,
    )
