"""Redis commands and Lua scripts, as steps of an operation."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from django_redisops.core.pools import Argument as Argument
from django_redisops.core.pools import Request, script_sources
from django_redisops.core.server import Server, get_server

_PACKAGE = Path(__file__).parent.parent
_INCLUDE = re.compile(r"^--#include (\S+)$", re.MULTILINE)


class Command(Request):
    """One command, as a step. Its result is the raw RESP2 reply; an error reply is raised."""

    __slots__ = ()

    def perform(self, server: Server | None = None) -> Any:
        (reply,) = (server or get_server()).send((self,))
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def aperform(self, server: Server | None = None) -> Any:
        (reply,) = await (server or get_server()).asend((self,))
        if isinstance(reply, Exception):
            raise reply
        return reply


class Script:
    """A `.lua` file, named by its path in the package. A `--#include path` line pulls in another."""

    __slots__ = ("repeatable", "sha")

    def __init__(self, path: str, *, repeatable: bool = False) -> None:
        source = _read(path)
        self.sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest().encode()
        self.repeatable = repeatable
        script_sources[self.sha] = source

    def __call__(self, keys: Sequence[str], *args: Argument) -> Command:
        command = Command.__new__(Command)  # Twice as quick as passing the arguments on.
        command.args = (b"EVALSHA", self.sha, b"%d" % len(keys), *keys, *args)
        command.repeatable = self.repeatable
        return command


def _read(path: str) -> str:
    return _INCLUDE.sub(lambda line: _read(line[1]), (_PACKAGE / path).read_text(encoding="utf-8"))
