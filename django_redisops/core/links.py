"""One connection to Redis, blocking or on an event loop.

redis-py connects, with TLS, credentials and Sentinel; hiredis then packs and parses. The layers that
redis-py puts between them cost about a round trip on loopback, and retry differently in each version.
"""

import asyncio
import contextlib
import functools
import os
import ssl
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
        # A socket with a timeout polls before each call. Its descriptor, which never blocks, needs no poll.
        self._descriptor = None if endpoint.tls or os.name != "posix" else self._socket.fileno()
        self._timeout = endpoint.timeout
        self._reader = _new_reader()

    def converse(self, request: bytes, count: int, timeout: float) -> list[Any]:
        if timeout != self._timeout:
            self._timeout = timeout
            self._socket.settimeout(timeout)
        if request and self._descriptor is not None:
            try:  # noqa: SIM105  (`suppress` would cost what this saves)
                request = request[os.write(self._descriptor, request) :]
            except BlockingIOError:
                pass
        if request:
            self._socket.sendall(request)
        replies, reader = [], self._reader
        while True:
            while (reply := reader.gets()) is not False:
                replies.append(reply)
                if len(replies) == count:
                    return replies
            if not (data := self._socket.recv(READ_SIZE)):
                raise redis.ConnectionError
            reader.feed(data)

    def is_open(self) -> bool:
        with contextlib.suppress(*CONNECTION_ERRORS):
            try:
                self.converse(b"", 1, 0)
            except (BlockingIOError, ssl.SSLWantReadError):
                return True
        return False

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
