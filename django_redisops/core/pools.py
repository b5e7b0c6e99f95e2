"""Pools of redis-py connections.

redis-py's client and pool cost about as much as a round trip on loopback, and their retries differ
between versions, so commands go straight to a `Connection`.
"""

import asyncio
import contextlib
import queue
from collections.abc import AsyncGenerator, Callable, Sequence
from time import monotonic
from typing import Any

import hiredis
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from django_redisops.core.endpoint import Endpoint
from django_redisops.exceptions import RedisUnavailable

# No server restarts this quickly, so a connection that just answered needs no check before reuse.
FRESH_SECONDS = 0.002
UNLIMITED = 1_000_000_000
CONNECTION_ERRORS = (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, OSError)

pack_command: Callable[[tuple[Any, ...]], bytes] = hiredis.pack_command

Argument = str | bytes | int | float


class Request:
    """A `repeatable` request is sent once more if its pooled connection turns out to be dead.

    Nothing is ever sent again after a timeout.
    """

    __slots__ = ("args", "repeatable")

    def __init__(self, *args: Argument, repeatable: bool = False) -> None:
        self.args = args
        self.repeatable = repeatable


def _pack(requests: Sequence[Request]) -> tuple[bytes]:
    if len(requests) == 1:
        return (pack_command(requests[0].args),)
    return (b"".join([pack_command(request.args) for request in requests]),)


def _find_master(endpoint: Endpoint) -> dict[str, Any]:
    waits = {"socket_timeout": endpoint.timeout, "socket_connect_timeout": endpoint.timeout}
    sentinel = redis.Sentinel(
        endpoint.sentinels,
        sentinel_kwargs={**waits, **endpoint.sentinel_options, "retry": Retry(NoBackoff(), 0)},
    )
    try:
        host, port = sentinel.discover_master(endpoint.options["host"])
    finally:
        for node in sentinel.sentinels:
            node.close()
    return {"host": host, "port": port}


def _new_connection(library: Any, endpoint: Endpoint, **overrides: Any) -> Any:
    if "path" in endpoint.options:
        kind = library.UnixDomainSocketConnection
    else:
        kind = library.SSLConnection if endpoint.tls else library.Connection
        overrides["socket_keepalive"] = True
    return kind(**endpoint.options | overrides, protocol=2, socket_connect_timeout=endpoint.timeout)


def _exhausted(size: int) -> RedisUnavailable:
    return RedisUnavailable(f'All {size} Redis connections stayed busy. See REDISOPS["MAX_CONNECTIONS"].')


class Pool:
    def __init__(self, endpoint: Endpoint, size: int) -> None:
        self.endpoint = endpoint
        self.size = size
        self.idle: list[tuple[Any, float]] = []
        # A SimpleQueue is a semaphore written in C.
        self.permits: queue.SimpleQueue[None] | None = None
        if size != UNLIMITED:
            self.permits = queue.SimpleQueue()
            for _ in range(size):
                self.permits.put(None)

    def exchange(self, requests: Sequence[Request], block: float = 0) -> list[Any]:
        """Send the requests together and read their replies. Error replies come back as values."""
        if self.permits is not None:
            try:
                self.permits.get(True, self.endpoint.timeout)
            except queue.Empty:
                raise _exhausted(self.size) from None
        try:
            if (connection := self.reuse()) is not None:
                try:
                    return self._converse(connection, requests, block)
                except redis.ConnectionError:
                    if not all(request.repeatable for request in requests):
                        raise
            return self._converse(self.connect(), requests, block)
        finally:
            if self.permits is not None:
                self.permits.put(None)

    def _converse(self, connection: Any, requests: Sequence[Request], block: float) -> list[Any]:
        replies = []
        try:
            connection.send_packed_command(_pack(requests), False)
            if block and not connection.can_read(block + self.endpoint.timeout):
                raise redis.TimeoutError
            for _ in requests:
                try:
                    replies.append(connection.read_response())
                except redis.ResponseError as error:
                    replies.append(error)
        except BaseException:
            connection.disconnect()  # Unread replies must never reach the next caller.
            raise
        self.give_back(connection)
        return replies

    def reuse(self) -> Any:
        """An idle connection that the server has not closed, or None."""
        while True:
            try:
                connection, used_at = self.idle.pop()
            except IndexError:
                return None
            if monotonic() - used_at < FRESH_SECONDS:
                return connection
            with contextlib.suppress(*CONNECTION_ERRORS):
                if not connection.can_read(0):
                    return connection
            connection.disconnect()

    def connect(self) -> Any:
        master = _find_master(self.endpoint) if self.endpoint.sentinels else {}
        connection = _new_connection(redis, self.endpoint, socket_timeout=self.endpoint.timeout, **master)
        connection.connect()
        return connection

    def give_back(self, connection: Any) -> None:
        if len(self.idle) < self.endpoint.max_connections:
            self.idle.append((connection, monotonic()))
        else:
            connection.disconnect()

    def close(self) -> None:
        idle, self.idle = self.idle, []
        for connection, _ in idle:
            connection.disconnect()


class AsyncPool:
    """The twin of `Pool`, for one event loop. It closes its connections when that loop shuts down."""

    def __init__(self, endpoint: Endpoint, size: int) -> None:
        self.endpoint = endpoint
        self.size = size
        self.idle: list[Any] = []
        self.permits = asyncio.Semaphore(size)
        self.stale = False  # Any thread may set this to have the idle connections closed.
        self._closer: AsyncGenerator[None] | None = None

    async def exchange(self, requests: Sequence[Request], block: float = 0) -> list[Any]:
        if self.permits.locked():
            try:
                async with asyncio.timeout(self.endpoint.timeout):
                    await self.permits.acquire()
            except TimeoutError:
                raise _exhausted(self.size) from None
        else:
            await self.permits.acquire()
        try:
            if (connection := await self.reuse()) is not None:
                try:
                    return await self._converse(connection, requests, block)
                except redis.ConnectionError:
                    if not all(request.repeatable for request in requests):
                        raise
            return await self._converse(await self.connect(), requests, block)
        finally:
            self.permits.release()

    async def _converse(self, connection: Any, requests: Sequence[Request], block: float) -> list[Any]:
        replies = []
        try:
            async with asyncio.timeout(block + self.endpoint.timeout):
                await connection.send_packed_command(_pack(requests), False)
                for _ in requests:
                    try:
                        replies.append(await connection.read_response())
                    except redis.ResponseError as error:
                        replies.append(error)
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        await self.give_back(connection)
        return replies

    async def reuse(self) -> Any:
        if self.stale:
            self.stale = False
            await self.close()
        while self.idle:
            connection = self.idle.pop()
            # redis-py has no public test for a closed stream that is the same in versions 6 to 8.
            if not connection._reader.at_eof() and not connection._writer.is_closing():
                return connection
            await connection.disconnect(nowait=True)
        return None

    async def connect(self) -> Any:
        if self._closer is None:
            self._closer = self._close_with_loop()
            await anext(self._closer)
        master = await asyncio.to_thread(_find_master, self.endpoint) if self.endpoint.sentinels else {}
        # One timeout around a whole exchange is cheaper than redis-py's, which sets one per read and write.
        connection = _new_connection(redis.asyncio, self.endpoint, socket_timeout=None, **master)
        async with asyncio.timeout(self.endpoint.timeout):
            await connection.connect()
        return connection

    async def give_back(self, connection: Any) -> None:
        if len(self.idle) < self.endpoint.max_connections:
            self.idle.append(connection)
        else:
            await connection.disconnect(nowait=True)

    async def close(self) -> None:
        idle, self.idle = self.idle, []
        for connection in idle:
            await connection.disconnect(nowait=True)

    async def _close_with_loop(self) -> AsyncGenerator[None]:
        # A loop finalises its suspended async generators before it closes; it offers no other hook.
        try:
            yield
        finally:
            await self.close()
