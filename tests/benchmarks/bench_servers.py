"""End to end

Whole requests over HTTP, on the stacks above: sync views under one gunicorn worker with ten threads, and
async views under one uvicorn worker. *Delayed* puts a proxy before Redis. With ten clients the time is the
inverse of throughput. The clients, the proxy and Redis share the machine with the server.
"""

import contextlib
import itertools
import selectors
import socket
from functools import partial

import pytest

from tests.benchmarks.floors import Raw
from tests.benchmarks.harness import Floor, Peer
from tests.benchmarks.request_site import RATE, STACKS, log_in
from tests.benchmarks.timing import Work

pytestmark = pytest.mark.django_db(transaction=True)

USERS = 300
DELAY = 0.00085  # The proxy's own work adds the rest of a millisecond.
ROWS = {"reading": ("read", 1), "writing": ("write", 1), "writing, ten clients": ("write", 10)}


class Browsers(contextlib.ExitStack):
    """Clients on kept-alive connections, each sending its next request when it has its answer."""

    def __init__(self, url, cookies):
        super().__init__()
        self.address, self.cookies = ("127.0.0.1", int(url.rpartition(":")[2])), itertools.cycle(cookies)

    def requests(self, path, clients, count):
        selector = self.enter_context(selectors.DefaultSelector())

        def connect():
            for key in list(selector.get_map().values()):
                selector.unregister(key.fileobj).fileobj.close()
            for _ in range(clients):
                selector.register(
                    self.enter_context(socket.create_connection(self.address)), selectors.EVENT_READ
                )
            send(clients)

        def send(total=count):
            answers, left = {}, total

            def ask(client):
                client.sendall(
                    f"GET {path} HTTP/1.1\r\nHost: x\r\nCookie: {next(self.cookies)}\r\n\r\n".encode()
                )
                answers[client] = b""

            for key in selector.get_map().values():
                ask(key.fileobj)
            while answers:
                readable = selector.select(30)
                assert readable, "The server does not answer."
                for client in (key.fileobj for key, _ in readable):
                    data = client.recv(65536)
                    assert data, "The server hung up."
                    answers[client] += data
                    if answers[client].endswith(b"\r\n0\r\n\r\n"):  # The last chunk.
                        assert answers.pop(client).startswith(b"HTTP/1.1 200")
                        if (left := left - 1) >= clients:
                            ask(client)

        return Work(send, count, connect)


def delayed_port(bench, processes, raw, port):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor = listener.fileno()
        processes.start("-m", "tests.benchmarks.delay", descriptor, port, DELAY, pass_fds=[descriptor])
        port = listener.getsockname()[1]
    with contextlib.closing(Raw(port)) as far_away:
        near, far = (Work(partial(each.call, "PING")) for each in (raw, far_away))
        bench.race(near, far)
    return port, far.seconds - near.seconds


@pytest.mark.parametrize("network", ["loopback", "delayed"])
@pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])
def test_whole_requests(bench, processes, plain_redis, raw, settings, server, network):
    port = plain_redis.port
    if network == "delayed":
        port, added = delayed_port(bench, processes, raw, port)
        bench.note(
            f"For {server}, the proxy added {added * 1000:.2f} ms to each round trip.",
            0.0008 < added < 0.0013,
        )
    url = f"redis://127.0.0.1:{port}/0"
    site = {
        "ROOT_URLCONF": "tests.benchmarks.request_site",
        "REDISOPS": settings.REDISOPS | {"URL": url, "RATE_LIMIT": RATE},
        "CACHES": {"default": settings.CACHES["default"] | {"LOCATION": url}},
    }
    start, view = {
        "gunicorn": (partial(processes.gunicorn, workers=1, threads=10), "sync"),
        "uvicorn": (processes.uvicorn, "async"),
    }[server]
    with contextlib.ExitStack() as closing:
        browsers = {
            stack: closing.enter_context(
                Browsers(start(**site, **STACKS[stack]).url, log_in(stack, range(USERS)))
            )
            for stack in ("ours", "locked peers", "unlocked peers", "bare")
        }
        for each, action in itertools.product(browsers.values(), ["read", "write"]):
            warm_up = each.requests(f"/{view}/{action}", 10, USERS)
            warm_up.before()
            warm_up.call()
        for name, (action, clients) in ROWS.items():
            ours, locked, unlocked, bare = (
                each.requests(f"/{view}/{action}", clients, 10 if clients == 1 else 40)
                for each in browsers.values()
            )
            rivals = (
                Peer("locked peers", locked),
                Peer("unlocked peers", unlocked),
                Floor("no middleware", bare),
            )
            bench.compare(f"{server}, {network}, {name}", ours, *rivals, rounds=9)
