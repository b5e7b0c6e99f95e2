"""Steps that an operation can yield, besides single commands."""

from collections.abc import Callable, Sequence
from typing import Any

from asgiref.sync import sync_to_async

from django_redisops.core.commands import Command
from django_redisops.core.pools import Request
from django_redisops.core.server import Server, get_server


class Pipeline:
    """Independent commands in one round trip. The result lists each one's reply or error.

    They may run out of order: a script that Redis does not know yet is sent again after the others.
    """

    __slots__ = ("commands",)

    def __init__(self, commands: Sequence[Request]) -> None:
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


class SyncCall:
    """Blocking code, such as SQL. On an event loop it runs in the thread that Django's ORM uses."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function = function
        self.args = args

    def perform(self, server: Server | None = None) -> Any:
        return self.function(*self.args)

    async def aperform(self, server: Server | None = None) -> Any:
        return await sync_to_async(self.function)(*self.args)
