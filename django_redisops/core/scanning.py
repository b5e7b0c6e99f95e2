"""Going through keys without KEYS or FLUSHDB, on every master."""

from typing import Any

from django_redisops.core.commands import Command
from django_redisops.core.driver import Op, arun, run
from django_redisops.core.node import Node, Send
from django_redisops.core.server import Server, get_server
from django_redisops.core.steps import Pipeline, raise_first_error


class Masters:
    """A step whose result is the nodes that hold keys. Yield `Send(node, commands)` to ask one of them."""

    def perform(self, server: Server | None = None) -> Any:
        return run((server or get_server()).masters())

    async def aperform(self, server: Server | None = None) -> Any:
        return await arun((server or get_server()).masters())


class Scan:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._nodes: list[Node] | None = None
        self._cursor = b"0"

    def next_page(self) -> Op[list[bytes] | None]:
        """Some of the keys, perhaps none, and None after the last."""
        if self._nodes is None:
            self._nodes = list((yield Masters()))
        if not self._nodes:
            return None
        command = Command("SCAN", self._cursor, "MATCH", self._pattern, "COUNT", 1000, repeatable=True)
        ((self._cursor, keys),) = raise_first_error((yield Send(self._nodes[-1], (command,))))
        if self._cursor == b"0":
            self._nodes.pop()
        return keys


def delete_matching(pattern: str) -> Op[int]:
    deleted, scan = 0, Scan(pattern)
    while (keys := (yield from scan.next_page())) is not None:
        # One command a key, since the keys are in different Cluster slots.
        replies = yield Pipeline([Command("UNLINK", key, repeatable=True) for key in keys])
        deleted += sum(raise_first_error(replies))
    return deleted
