"""Against django-eventstream with its database storage and Redis fan-out, each in one uvicorn process."""

import contextlib
import secrets
import selectors
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.conf import settings

from django_redisops import realtime
from tests.realtime.support import Site, allow_open_files
from tests.support.servers import private_postgres

PEER = "django-eventstream"


@pytest.fixture
def stack(processes, plain_redis):
    """Settings for every process. The peer holds a database connection for each of its clients."""
    allow_open_files(12_000)
    with private_postgres("fsync=off", "max_connections=1100") as address:
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "CONN_MAX_AGE": None}
        overrides = {
            "DATABASES": {"default": database | address},
            "INSTALLED_APPS": [*settings.INSTALLED_APPS[1:3], "django_redisops", "django_eventstream"],
            "MIDDLEWARE": [],
            "ROOT_URLCONF": "tests.benchmarks.realtime_site",
            "EVENTSTREAM_STORAGE_CLASS": "django_eventstream.storage.DjangoModelStorage",
            "EVENTSTREAM_REDIS": {"host": "127.0.0.1", "port": plain_redis.port},
        }
        processes.manage("migrate", **overrides).finish()
        yield overrides
        processes.kill_all()


@pytest.fixture
def publisher(processes, stack):
    server = processes.gunicorn("--timeout", 300, workers=1, threads=1, **stack)
    with httpx.Client(base_url=server.url, trust_env=False, timeout=300) as client:
        yield client


class Crowd(contextlib.ExitStack):
    """Bare sockets, so that the clients take as little as possible of the machine."""

    def __init__(self, processes, stack, who):
        super().__init__()
        self.who, self.site = who, Site(processes)
        self.site.start("django.core.asgi:get_asgi_application", **stack)
        self.selector = self.enter_context(selectors.DefaultSelector())

    def grow(self, count, channel=lambda number: "delivery"):
        for start in range(0, count, 50):
            new = []
            for number in range(start, min(count, start + 50)):
                new.append(self.enter_context(socket.create_connection(("127.0.0.1", self.site.port))))
                path = f"/{self.who}/?token={realtime.token(None, channel(number))}"
                new[-1].sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                self.selector.register(new[-1], selectors.EVENT_READ)
            self.wait_for(b"event: ready" if self.who == "ours" else b"event: stream-open", new)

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

    def deliver(self, publisher, count):
        """Seconds until every client has the last event: from the first call, and from the last commit."""
        mark, clients = secrets.token_hex(8), [key.fileobj for key in self.selector.get_map().values()]
        with ThreadPoolExecutor(1) as thread:
            reply = thread.submit(publisher.get, f"/publish/{self.who}/{count}/?mark={mark}")
            self.wait_for(mark.encode(), clients)
            arrived = time.monotonic()
        return arrived - reply.result().json()["started"], arrived - reply.result().json()["committed"]


def test_publishing(publisher, report):
    for name, size in (("publish, 1,000 in a transaction", 1000), ("publish, one per transaction", 1)):
        report.compare(name, peer=PEER, target=5, **publisher.get(f"/race/{size}/").json())
    report.assert_targets_met()


def test_delivery(processes, stack, publisher, report):
    processes.manage("redisops_outbox", **stack)
    with Crowd(processes, stack, "ours") as ours, Crowd(processes, stack, "theirs") as theirs:

        def compare(name, events, rounds, target=None):
            times = [
                [crowd.deliver(publisher, events) for crowd in (ours, theirs)] for _ in range(rounds + 1)
            ]
            mine, others = zip(*times[1:], strict=True)
            totals = {"ours": [total for total, _ in mine], "theirs": [total for total, _ in others]}
            report.compare(name, peer=PEER, target=target, **totals)
            lags = sorted(lag * 1000 for _, lag in mine)
            report.note(
                f"  commit to last client: median {statistics.median(lags):.1f} ms, worst {lags[-1]:.1f}"
            )

        for crowd in (ours, theirs):
            crowd.grow(1)
        compare("one event to one client", 1, 100)
        for crowd in (ours, theirs):
            crowd.grow(999)
        compare("one event to 1,000 clients", 1, 20, target=2)
        compare("100 events to 1,000 clients", 100, 2, target=2)
    report.assert_targets_met()


def test_idle_clients(processes, stack, publisher, report):
    """Each follows a channel of its own besides a common one, which is the costlier case."""
    with Crowd(processes, stack, "ours") as crowd:
        crowd.grow(50)
        before = crowd.site.insides()["memory"]
        crowd.grow(4950, lambda number: ["delivery", f"user:{number}"])
        after = crowd.site.insides()
        crowd.deliver(publisher, 1)
    each = (after["memory"] - before) / 4950 / 1024
    report.note(
        f"5,000 idle clients: {each:.0f} KiB each, {after['memory'] / 2**20:.0f} MiB and "
        f"{after['threads']} threads in all"
    )
    assert after["threads"] < 10
