"""The names of channels and of the databases that hold them."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from django.db import connections, router
from django.db.models import Model

from django_redisops.core.keys import digest

MAX_NAME_LENGTH = 200
# A token and a cursor each carry every name of a connection, and must fit a request's head.
MAX_CHANNELS = 100
MAX_TOTAL_LENGTH = 4000

_is_name = re.compile(rf"[^\ud800-\udfff]{{1,{MAX_NAME_LENGTH}}}").fullmatch


class Channel(NamedTuple):
    name: str
    quoted: str
    digest: str


def channel_named(name: object) -> Channel:
    """Names are exact. Folding case or spaces would let one user's channel pass for another's."""
    if not isinstance(name, str):
        raise TypeError(f'A channel\'s name is a string such as "orders:7", not {type(name).__name__}.')
    if not _is_name(name):
        raise ValueError(
            f"A channel's name has 1 to {MAX_NAME_LENGTH} characters, without lone surrogates; "
            f"got {name[: MAX_NAME_LENGTH + 1]!r}."
        )
    return _channel(name)


@functools.lru_cache(maxsize=256)  # For busy channels. A row's own would only pile up here.
def _channel(name: str) -> Channel:
    return Channel(name, quote(name, safe=":/@"), digest(name))


def channels_named(names: str | Iterable[str]) -> list[Channel]:
    """The channels of one connection, each once."""
    if not isinstance(names, Iterable):
        raise TypeError(f'Channels are a list of names such as ["orders:7"], not {type(names).__name__}.')
    channels: dict[Channel, None] = {}
    for name in [names] if isinstance(names, str) else names:
        channels[channel_named(name)] = None
        if len(channels) > MAX_CHANNELS:
            raise ValueError(f"One connection can follow at most {MAX_CHANNELS} channels.")
    if not channels:
        raise ValueError("Name at least one channel.")
    if sum(len(channel.quoted) for channel in channels) > MAX_TOTAL_LENGTH:
        raise ValueError(
            f"The channel names of one connection have at most {MAX_TOTAL_LENGTH:,} characters together, "
            "counted as in a URL."
        )
    return list(channels)


def database(using: str | None) -> str:
    """Reads go where writes do: on a lagging replica, a good cursor would seem ahead of the head."""
    return connections[using or router.db_for_write(_event_model())].alias


@functools.cache
def _event_model() -> type[Model]:
    from django_redisops.models import RealtimeEvent

    return RealtimeEvent
