"""One connection to Redis, blocking or on an event loop.

redis-py connects, with TLS, credentials and Sentinel; hiredis then packs and parses. The layers that
redis-py puts between them cost about a round trip on loopback, and retry differently in each version.
"""

import asyncio
import contextlib
import functools
import socket
import ssl
import struct
import sys
from collections.abc import Callable
from typing import Any, Self

import hiredis
import redis
import redis.asyncio
from redis.connection import DefaultParser

from django_redisops.core.endpoint import Endpoint
from django_redisops.core.sentinel import WITHOUT_SENTINEL, Reign, find_master

CONNECTION_ERRORS = (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, OSError)
# A blocked event loop runs its timers late, and perhaps before it reads a reply that came in time.
GRACE_SECONDS = 0.02
READ_SIZE = 65536
_A_MOMENT = struct.pack("ll", 0, 5000)  # A timeval: seconds and microseconds.

pack_command: Callable[[tuple[Any, ...]], bytes] = hiredis.pack_command


@functools.cache
def _tls_kind(library: Any, context_class: object) -> Any:
    """redis-py shares a TLS context within a class, but one from before gevent patched `ssl` is useless."""
    return type("SSLConnection", (library.SSLConnection,), {})


def _new_connection(library: Any, endpoint: Endpoint, overrides: dict[str, Any]) -> Any:
    if "path" in endpoint.options:
        kind = library.UnixDomainSocketConnection
    else:
        kind = _tls_kind(library, ssl.SSLContext) if endpoint.tls else library.Connection
        overrides["socket_keepalive"] = True
    waits = {"socket_timeout": endpoint.timeout, "socket_connect_timeout": endpoint.timeout}
    return kind(**endpoint.options | waits | overrides, protocol=2)


def _new_reader() -> Any:
    return hiredis.Reader(protocolError=redis.InvalidResponse, replyError=DefaultParser.parse_error)


class Link:
    """Error replies are returned as values. After it raises anything but TimeoutError, close it."""

    used_at = 0.0

    def __init__(self, endpoint: Endpoint) -> None:
        self.reign = find_master(endpoint) if endpoint.sentinels else WITHOUT_SENTINEL
        self._connection = _new_connection(redis, endpoint, dict(self.reign.address))
        self._connection.connect()
        self._socket = self._connection._sock
        self._reader = _new_reader()
        # Python's timeouts cost a poll before each call. So a plain socket, not TLS's or gevent's, first
        # waits a moment in the kernel, which is nearly always enough.
        self._is_plain = sys.platform == "linux" and type(self._socket).__module__ == "socket"
        if self._is_plain:
            self._socket.settimeout(None)
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                self._socket.setsockopt(socket.SOL_SOCKET, option, _A_MOMENT)

    def converse(self, request: bytes, count: int, timeout: float) -> list[Any]:
        sock, reader, replies = self._socket, self._reader, []
        if request:
            try:
                sent = sock.send(request) if self._is_plain else 0
            except BlockingIOError:
                sent = 0
            if sent < len(request):
                self._within(timeout, sock.sendall, request[sent:])
        while True:
            while (reply := reader.gets()) is not False:
                replies.append(reply)
                if len(replies) == count:
                    return replies
            try:
                data = sock.recv(READ_SIZE) if self._is_plain else None
            except BlockingIOError:
                data = None
            if not (data := self._within(timeout, sock.recv, READ_SIZE) if data is None else data):
                raise redis.ConnectionError
            reader.feed(data)

    def _within(self, timeout: float, call: Callable[[Any], Any], argument: object) -> Any:
        if timeout != self._socket.gettimeout():
            self._socket.settimeout(timeout)
        try:
            return call(argument)
        finally:
            if self._is_plain:
                self._socket.settimeout(None)

    def is_open(self) -> bool:
        with contextlib.suppress(OSError):
            try:
                if self._is_plain:
                    self._socket.recv(1, socket.MSG_DONTWAIT)
                else:
                    self._within(0, self._socket.recv, 1)
            except (BlockingIOError, ssl.SSLWantReadError):
                return True
        return False  # An idle link has nothing to read but its end.

    def close(self) -> None:
        self._connection.disconnect()


class AsyncLink(asyncio.Protocol):
    """The twin of `Link`."""

    def __init__(self, connection: Any, reign: Reign) -> None:
        self.reign = reign
        self._connection = connection
        self._transport: asyncio.Transport = connection._writer.transport
        self._transport.set_protocol(self)
        self._loop = asyncio.get_running_loop()
        self._reader = _new_reader()
        self._replies: list[Any] = []
        self._wanted = 0
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @classmethod
    async def open(cls, endpoint: Endpoint) -> Self:
        reign = await asyncio.to_thread(find_master, endpoint) if endpoint.sentinels else WITHOUT_SENTINEL
        # redis-py's own timeout uses `wait_for`, which on Python 3.11 can swallow a cancellation.
        connection = _new_connection(redis.asyncio, endpoint, reign.address | {"socket_timeout": None})
        try:
            async with asyncio.timeout(endpoint.timeout):
                await connection.connect()
        except BaseException:
            connection._close()
            raise
        return cls(connection, reign)

    async def converse(self, request: bytes, count: int, timeout: float) -> list[Any]:
        if request and self.is_open():
            self._transport.write(request)
        if len(self._replies) < count:
            if not self.is_open():
                raise redis.ConnectionError
            self._wanted, self._waiter = count, self._loop.create_future()
            self._timer = self._loop.call_later(timeout, self._time_is_up, self._loop.time() + timeout)
            try:
                await self._waiter
            finally:
                self._timer.cancel()
        replies, self._replies = self._replies[:count], self._replies[count:]
        return replies

    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def close(self) -> None:
        self._transport.abort()
        self._connection._close()

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            self._replies.append(reply)
        if len(self._replies) >= self._wanted and self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(redis.ConnectionError())

    def _time_is_up(self, due: float) -> None:
        if (now := self._loop.time()) > due + GRACE_SECONDS:
            self._timer = self._loop.call_later(GRACE_SECONDS, self._time_is_up, now + 1)
        else:
            self._fail(TimeoutError())

    def _fail(self, error: Exception) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_exception(error)
