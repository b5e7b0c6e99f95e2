"""The test site's server, and clients that see exactly what is on the wire."""

import asyncio
import contextlib
import itertools
import json
import resource
import socket
from urllib.parse import urlencode

import httpx
from asgiref.sync import sync_to_async
from django.db import connections

from django_redisops import realtime
from django_redisops.testing.private_redis import free_port
from tests.support.waiting import eventually

NEVER = 3600  # As REALTIME_POLL, it leaves delivery to the notifications.


class Site:
    def __init__(self, processes):
        self.processes = processes
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, application="tests.realtime.site:application", **overrides):
        arguments = ["--factory", application, "--port", self.port, "--lifespan", "off", "--no-access-log"]
        arguments += ["--ws-ping-timeout", NEVER]  # Some clients stall on purpose.
        server = self.server = self.processes.start("-m", "uvicorn", *arguments, **overrides)
        eventually(lambda: "Uvicorn running" in server.output, timeout=60, explain=lambda: server.output)

    def kill(self):
        self.server.kill()
        self.server.wait()

    def start_relay(self):
        return self.processes.manage("redisops_outbox")

    def insides(self):
        return httpx.get(f"{self.url}/insides/", timeout=30, trust_env=False).json()

    def listen(self, channels, *, token=None, cursor=None, **options):
        query = {"token": token or realtime.token(None, channels)} | ({"cursor": cursor} if cursor else {})
        return Listener(self.port, f"/events/?{urlencode(query)}", **options)


class Listener:
    """An SSE client that reads only when asked. `last_id` is what a browser would send on reconnecting."""

    def __init__(self, port, path, *, headers=None, small_buffer=False):
        self.last_id = None
        self.comments = 0
        self._socket = socket.socket()
        if small_buffer:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self._socket.settimeout(30)
        self._socket.connect(("127.0.0.1", port))
        lines = [f"GET {path} HTTP/1.1", "Host: 127.0.0.1", *map(": ".join, (headers or {}).items()), "", ""]
        self._socket.sendall("\r\n".join(lines).encode())
        self._file = self._socket.makefile("rb")
        self._messages = self._read_messages()

    def __enter__(self):
        self.ready = self.next()
        assert self.ready["type"] == "ready"
        return self

    def __exit__(self, *exc_info):
        self._file.close()
        self._socket.close()

    def next(self):
        """The next message, or None once the server has ended the stream."""
        return next(self._messages, None)

    def take(self, count):
        return [self.next() for _ in range(count)]

    def numbers(self, count):
        events = self.take(count)
        assert {event["type"] for event in events} == {"event"}
        return [event["seq"] for event in events]

    def _read_messages(self):
        head = [line.decode().strip() for line in itertools.takewhile(bytes.strip, self._file)]
        assert head[0] == "HTTP/1.1 200 OK"
        self.headers = {name.lower(): value.strip() for name, _, value in (h.partition(":") for h in head)}
        unfinished = b""
        while size := int(self._file.readline(), 16):
            *frames, unfinished = (unfinished + self._file.read(size + 2)[:-2]).split(b"\n\n")
            for frame in frames:
                fields = [line.decode().split(": ", 1) for line in frame.splitlines()]
                if [name for name, _ in fields] == [""]:
                    self.comments += 1
                    continue
                assert [name for name, _ in fields] in (["id", "data"], ["id", "event", "data"])
                self.last_id, self.last_fields = fields[0][1], dict(fields)
                yield json.loads(fields[-1][1])


def allow_open_files(count):
    """Also in the processes started later."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


def run(main):
    """Run a test's coroutine, and close the connections that its ORM calls opened."""

    async def closing():
        try:
            async with asyncio.timeout(60):
                return await main
        finally:
            await sync_to_async(connections.close_all)()

    return asyncio.run(closing())


@contextlib.contextmanager
def listening(listeners):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(listener) for listener in listeners]
