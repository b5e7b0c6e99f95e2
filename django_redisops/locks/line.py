"""Waiting in line for a lock in Redis. `Lock` and sessions differ only in the script that asks."""

import asyncio
import itertools
import math
import os
from collections.abc import Callable
from time import monotonic
from typing import Any

from django_redisops.conf import derived
from django_redisops.core import INTERRUPTIONS, Command, Op, Script, Subscription, get_server
from django_redisops.exceptions import LockTimeout, RedisOutage, RedisUnavailable

RELEASE = Script("locks/lua/release.lua")
LINE_IS_FULL = -1
# Wake-ups come by message. This only bounds the sleep if Redis lost the line, or those ahead froze.
LONGEST_SLEEP = 5.0


class WouldBlockLoop(LockTimeout):
    """A sync call on an event loop would have to wait, which would also stop the lock's holder."""


class _RefuseToBlockLoop:
    def perform(self, server: object) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return
        raise WouldBlockLoop("The lock is taken, and a sync call cannot wait for it in async code.")

    async def aperform(self, server: object) -> None:
        pass


_stem = derived(lambda: os.urandom(12).hex())
_serial = itertools.count()


def new_token() -> str:
    # A random stem for each process and a counter cost no system call per token.
    return f"{_stem()}{next(_serial)}"


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def line_keys(lock: str) -> tuple[str, str]:
    return lock, lock + ":waiters"


def take_turn(
    lock: str, token: str, ask: Callable[[int], Command], wait: float, *, shares_loop: bool = False
) -> Op[tuple[Any, bool]]:
    """Send `ask(wait_ms)` until its reply is not an integer, which means "taken", or time runs out.

    Returns the last reply, and whether the first attempt found the lock taken. With `shares_loop`,
    the holder may be running on the caller's event loop.
    """
    try:
        reply = yield ask(0)
        if not isinstance(reply, int):
            return reply, False
        if wait > 0:
            if shares_loop:
                yield _RefuseToBlockLoop()
            reply = yield from _wait_in_line(f"{lock}:{token}", ask, monotonic() + wait)
        return reply, True
    except RedisUnavailable as error:
        # The script may have run, or may still: a stalled Redis works through what it was sent.
        if not isinstance(error, RedisOutage):
            release_later(lock, token)
        raise
    except INTERRUPTIONS:
        yield from give_up(lock, token)
        raise


def _wait_in_line(channel: str, ask: Callable[[int], Command], deadline: float) -> Op[Any]:
    messages = Subscription(channel, sharded=True)
    yield messages.open()
    try:
        while (left := deadline - monotonic()) > 0:
            reply = yield ask(milliseconds(min(left, LONGEST_SLEEP) + LONGEST_SLEEP))
            if not isinstance(reply, int) or reply == LINE_IS_FULL:
                break
            sleep_ms = reply
            while sleep_ms and (left := deadline - monotonic()) > 0:
                sleep_ms = int((yield messages.receive(min(sleep_ms / 1000, left, LONGEST_SLEEP))) or 0)
        else:
            reply = yield ask(0)
    except INTERRUPTIONS:
        yield messages.close()
        raise
    yield messages.close()
    return reply


def give_up(lock: str, token: str) -> Op[bool | None]:
    """Release. Returns whether the token held the lock, or None if that has to wait for Redis."""
    try:
        return bool((yield RELEASE(line_keys(lock), token)))
    except RedisUnavailable:
        release_later(lock, token)
        return None
    except INTERRUPTIONS:
        release_later(lock, token)
        raise


def release_later(lock: str, token: str) -> None:
    """Free the lock as soon as Redis answers, so that nobody sits out its lease."""
    server = get_server()
    server.breaker.repair_later((lock, token), lambda: RELEASE(line_keys(lock), token).perform(server))
