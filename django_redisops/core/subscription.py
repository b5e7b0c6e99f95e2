"""Listening to one pub/sub channel, as steps of an operation."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from django_redisops.core.operations import Step
from django_redisops.core.pools import pack_command
from django_redisops.core.server import FAILURES, Server, get_server


class _Twins(NamedTuple):
    perform: Callable[[Server | None], Any]
    aperform: Callable[[Server | None], Awaitable[Any]]


class Subscription:
    """Yield `open()`, then `receive()` any number of times, and always `close()`.

    A `sharded` channel lives in its hash tag's Cluster slot and hears SPUBLISH; others hear PUBLISH.
    After RedisUnavailable the subscription is closed, and may be opened again.
    """

    _server: Server

    def __init__(self, channel: str, *, sharded: bool = False) -> None:
        self._channel = channel
        self._subscribe = b"ssubscribe" if sharded else b"subscribe"
        self._unsubscribe = b"sunsubscribe" if sharded else b"unsubscribe"
        self._connection: Any = None

    def open(self) -> Step:
        """When this step ends, no later message can be missed."""
        return _Twins(self._open, self._aopen)

    def receive(self, timeout: float) -> Step:
        """The result is the next message, or None after `timeout` seconds."""
        timeout = max(timeout, 0.001)
        return _Twins(lambda _: self._receive(timeout), lambda _: self._areceive(timeout))

    def close(self) -> Step:
        """This step raises no RedisUnavailable."""
        return _Twins(self._close, self._aclose)

    def _open(self, server: Server | None) -> None:
        self._server = server or get_server()
        self._server.admit()
        pool = self._server.blocking_pool
        try:
            self._connection = self._confirm(pool.reuse() or pool.connect(), self._subscribe)
        except FAILURES as error:
            raise self._server.failed(error) from None

    async def _aopen(self, server: Server | None) -> None:
        self._server = server or get_server()
        self._server.admit()
        pool = self._server.async_pool(blocking=True)
        try:
            self._connection = await self._aconfirm(
                await pool.reuse() or await pool.connect(), self._subscribe
            )
        except FAILURES as error:
            raise self._server.failed(error) from None

    def _receive(self, timeout: float) -> bytes | None:
        connection, self._connection = self._connection, None
        try:
            message = connection.read_response()[-1] if connection.can_read(timeout) else None
        except BaseException as error:
            connection.disconnect()
            if isinstance(error, FAILURES):
                raise self._server.failed(error) from None
            raise
        self._connection = connection
        return message

    async def _areceive(self, timeout: float) -> bytes | None:
        connection, self._connection = self._connection, None
        try:
            reply = await connection.read_response(timeout=timeout)
        except BaseException as error:
            await connection.disconnect(nowait=True)
            if isinstance(error, FAILURES):
                raise self._server.failed(error) from None
            raise
        self._connection = connection
        return reply[-1] if reply else None

    def _close(self, server: Server | None) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._server.breaker.failures:
            connection.disconnect()  # Saying goodbye to a failing server would cost another timeout.
            return
        with contextlib.suppress(*FAILURES):
            self._server.blocking_pool.give_back(self._confirm(connection, self._unsubscribe))

    async def _aclose(self, server: Server | None) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._server.breaker.failures:
            await connection.disconnect(nowait=True)
            return
        with contextlib.suppress(*FAILURES):
            pool = self._server.async_pool(blocking=True)
            await pool.give_back(await self._aconfirm(connection, self._unsubscribe))

    def _confirm(self, connection: Any, verb: bytes) -> Any:
        try:
            connection.send_packed_command((pack_command((verb, self._channel)),), False)
            while connection.read_response()[0] != verb:
                pass
        except BaseException:
            connection.disconnect()
            raise
        return connection

    async def _aconfirm(self, connection: Any, verb: bytes) -> Any:
        try:
            async with asyncio.timeout(self._server.endpoint.timeout):
                await connection.send_packed_command((pack_command((verb, self._channel)),), False)
                while (await connection.read_response())[0] != verb:
                    pass
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        return connection
