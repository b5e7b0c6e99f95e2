"""The steps an operation can yield, and the two drivers that perform them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar

from asgiref.sync import sync_to_async

from django_redisops.core.commands import Command
from django_redisops.core.server import Server, get_server

T = TypeVar("T")

# What an operation catches to clean up. It leaves out GeneratorExit, after which it may yield no step.
INTERRUPTIONS = (Exception, asyncio.CancelledError, KeyboardInterrupt, SystemExit)


class Step(Protocol):
    def perform(self, server: Server | None, /) -> Any: ...

    def aperform(self, server: Server | None, /) -> Awaitable[Any]: ...


Op = Generator[Step, Any, T]


def run(operation: Op[T], server: Server | None = None) -> T:
    """Perform an operation's steps. A step's error is raised inside the operation."""
    try:
        step = next(operation)
        while True:
            try:
                result = step.perform(server)
            except INTERRUPTIONS as error:
                step = operation.throw(error)
            else:
                step = operation.send(result)
    except StopIteration as finished:
        return finished.value


async def arun(operation: Op[T], server: Server | None = None) -> T:
    try:
        step = next(operation)
        while True:
            try:
                result = await step.aperform(server)
            except INTERRUPTIONS as error:
                step = operation.throw(error)
            else:
                step = operation.send(result)
    except StopIteration as finished:
        return finished.value


class Pipeline:
    """Independent commands in one round trip. The result lists each one's reply or error."""

    __slots__ = ("commands",)

    def __init__(self, commands: Sequence[Command]) -> None:
        self.commands = commands

    def perform(self, server: Server | None = None) -> list[Any]:
        return (server or get_server()).send(self.commands) if self.commands else []

    async def aperform(self, server: Server | None = None) -> list[Any]:
        return await (server or get_server()).asend(self.commands) if self.commands else []


def raise_first_error(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


class Blocking:
    """A command that Redis may hold for `seconds`, such as XREAD BLOCK, on a connection of its own."""

    def __init__(self, command: Command, seconds: float) -> None:
        self.command = command
        self.seconds = seconds

    def perform(self, server: Server | None = None) -> Any:
        return raise_first_error((server or get_server()).send((self.command,), self.seconds))[0]

    async def aperform(self, server: Server | None = None) -> Any:
        return raise_first_error(await (server or get_server()).asend((self.command,), self.seconds))[0]


class Sleep:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def perform(self, server: Server | None = None) -> None:
        time.sleep(self.seconds)

    async def aperform(self, server: Server | None = None) -> None:
        await asyncio.sleep(self.seconds)


class SyncCall:
    """Blocking code, such as SQL. On an event loop it runs in the thread that Django's ORM uses."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function = function
        self.args = args

    def perform(self, server: Server | None = None) -> Any:
        return self.function(*self.args)

    async def aperform(self, server: Server | None = None) -> Any:
        return await sync_to_async(self.function)(*self.args)
