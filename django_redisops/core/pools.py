"""Bounded pools of links."""

import asyncio
import queue
from collections.abc import AsyncGenerator, Sequence
from time import monotonic
from typing import Any

import redis

from django_redisops.core.endpoint import Endpoint
from django_redisops.core.links import AsyncLink, Link, pack_command
from django_redisops.exceptions import RedisUnavailable

# No server restarts this quickly, so a link that just answered needs no check before reuse.
FRESH_SECONDS = 0.002
UNLIMITED = 1_000_000_000
_CUT = (redis.ConnectionError, ConnectionError)

Argument = str | bytes | int | float
script_sources: dict[Argument, str] = {}


class Request:
    """A `repeatable` request is sent once more if its pooled link turns out to be dead.

    Nothing is ever sent again after a timeout.
    """

    __slots__ = ("args", "repeatable")

    def __init__(self, *args: Argument, repeatable: bool = False) -> None:
        self.args = args
        self.repeatable = repeatable

    def with_source(self) -> "Request":
        """This script call, for a server that has not seen the script yet."""
        return Request("EVAL", script_sources[self.args[1]], *self.args[2:], repeatable=self.repeatable)


def _pack(requests: Sequence[Request]) -> bytes:
    return b"".join([pack_command(request.args) for request in requests])


def _may_repeat(requests: Sequence[Request], error: BaseException) -> bool:
    return isinstance(error, _CUT) and all(request.repeatable for request in requests)


def _exhausted(size: int) -> RedisUnavailable:
    return RedisUnavailable(f'All {size} Redis connections stayed busy. See REDISOPS["MAX_CONNECTIONS"].')


class Pool:
    def __init__(self, endpoint: Endpoint, size: int) -> None:
        self.endpoint = endpoint
        self.size = size
        self.idle: list[Link] = []
        # A SimpleQueue is a semaphore written in C.
        self.permits: queue.SimpleQueue[None] | None = None
        if size != UNLIMITED:
            self.permits = queue.SimpleQueue()
            for _ in range(size):
                self.permits.put(None)

    def exchange(self, requests: Sequence[Request], block: float = 0) -> list[Any]:
        """Send the requests together and read their replies. Error replies come back as values."""
        packed = pack_command(requests[0].args) if len(requests) == 1 else _pack(requests)
        timeout, permits = self.endpoint.timeout, self.permits
        if permits is not None:
            try:
                permits.get(True, timeout)
            except queue.Empty:
                raise _exhausted(self.size) from None
        try:
            reused = self.reuse()
            while True:
                link = reused or Link(self.endpoint)
                try:
                    replies = link.converse(packed, len(requests), timeout + block)
                except BaseException as error:
                    link.close()  # Unread replies must never reach the next caller.
                    if reused is None or not _may_repeat(requests, error):
                        raise
                    reused = None
                else:
                    if permits is None:
                        self.give_back(link)
                    else:  # The permits already bound how many there are.
                        link.used_at = monotonic()
                        self.idle.append(link)
                    return replies
        finally:
            if permits is not None:
                permits.put(None)

    def reuse(self) -> Link | None:
        while True:
            try:
                link = self.idle.pop()
            except IndexError:
                return None
            if not link.reign.has_ended and (monotonic() - link.used_at < FRESH_SECONDS or link.is_open()):
                return link
            link.close()

    def give_back(self, link: Link) -> None:
        if len(self.idle) < self.endpoint.max_connections:
            link.used_at = monotonic()
            self.idle.append(link)
        else:
            link.close()

    def close(self) -> None:
        while (link := self.reuse()) is not None:
            link.close()


class AsyncPool:
    """The twin of `Pool`, for one event loop. It closes its links when that loop shuts down."""

    def __init__(self, endpoint: Endpoint, size: int) -> None:
        self.endpoint = endpoint
        self.size = size
        self.idle: list[AsyncLink] = []
        self.permits = asyncio.Semaphore(size)
        self.stale = False  # Any thread may set this to have the idle links closed.
        self._closer: AsyncGenerator[None] | None = None

    async def exchange(self, requests: Sequence[Request], block: float = 0) -> list[Any]:
        packed, timeout = _pack(requests), self.endpoint.timeout
        if self.permits.locked():
            try:
                async with asyncio.timeout(timeout):
                    await self.permits.acquire()
            except TimeoutError:
                raise _exhausted(self.size) from None
        else:
            await self.permits.acquire()
        try:
            reused = self.reuse()
            while True:
                link = reused or await self.connect()
                try:
                    replies = await link.converse(packed, len(requests), timeout + block)
                except BaseException as error:
                    link.close()
                    if reused is None or not _may_repeat(requests, error):
                        raise
                    reused = None
                else:
                    self.give_back(link)
                    return replies
        finally:
            self.permits.release()

    def reuse(self) -> AsyncLink | None:
        if self.stale:
            self.close()
        while self.idle:
            if (link := self.idle.pop()).is_open() and not link.reign.has_ended:
                return link
            link.close()
        return None

    async def connect(self) -> AsyncLink:
        if self._closer is None:
            self._closer = self._close_with_loop()
            await anext(self._closer)
        return await AsyncLink.open(self.endpoint)

    def give_back(self, link: AsyncLink) -> None:
        if len(self.idle) < self.endpoint.max_connections:
            self.idle.append(link)
        else:
            link.close()

    def close(self) -> None:
        self.stale = False
        while self.idle:
            self.idle.pop().close()

    async def _close_with_loop(self) -> AsyncGenerator[None]:
        # A loop finalises its suspended async generators before it closes; it offers no other hook.
        try:
            yield
        finally:
            self.close()
            await asyncio.sleep(0)  # A transport closes its socket on the loop's next turn.
