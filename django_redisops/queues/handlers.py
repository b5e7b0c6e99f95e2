"""A queue's handler, sync or async, as something a worker's thread can call."""

import asyncio
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from asgiref.sync import SyncToAsync, async_to_sync

MAX_BATCH = 10_000


@functools.cache
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop for the life of the process, so that async handlers can keep their clients."""
    loop, running = asyncio.new_event_loop(), threading.Event()
    loop.call_soon(running.set)
    threading.Thread(target=loop.run_forever, name="redisops-handlers", daemon=True).start()
    running.wait()
    return loop


_loop_mutex = threading.Lock()


async def _await(awaitable: Awaitable[Any]) -> BaseException | None:
    try:
        await awaitable
    except BaseException as error:  # SystemExit would stop the loop that other handlers share.
        return error
    return None


def _wait_for(awaitable: Awaitable[Any]) -> BaseException | None:
    """Through asgiref, so that the handler's ORM calls come back to this thread and its transaction."""
    # asgiref makes a loop for each call, unless the thread seems to be working for a running one.
    outer = SyncToAsync.threadlocal.__dict__
    before = dict(outer)
    with _loop_mutex:
        outer.update(main_event_loop=_event_loop(os.getpid()), main_event_loop_pid=os.getpid())
    try:
        return async_to_sync(_await)(awaitable)
    finally:
        outer.clear()
        outer.update(before)


@dataclass(frozen=True, slots=True)
class Handler:
    function: Callable[[Any], Any]
    batch_size: int | None
    atomic: bool

    @property
    def path(self) -> str:
        return f"{getattr(self.function, '__module__', '')}.{getattr(self.function, '__qualname__', '')}"

    def call(self, argument: Any) -> None:
        result = self.function(argument)
        if result is not None and inspect.isawaitable(result) and (error := _wait_for(result)):
            raise error
