"""Cursors: the last number that a client has of each channel, as in "orders:7=12,news=3"."""

import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

from asgiref.sync import sync_to_async

from django_redisops.realtime import history
from django_redisops.realtime.names import Channel, channels_named, database

MAX_CURSOR_LENGTH = 16_000

_is_number = re.compile(r"[0-9]{1,18}").fullmatch


class InvalidCursor(ValueError):
    pass


def cursor(channels: str | Iterable[str], *, using: str | None = None) -> str:
    """Where the channels are now. Take it before reading the state that the page shows."""
    wanted = channels_named(channels)
    heads = history.heads(database(using), [channel.digest for channel in wanted])
    return format_cursor({channel: heads[channel.digest] for channel in wanted})


async def acursor(channels: str | Iterable[str], *, using: str | None = None) -> str:
    return await sync_to_async(cursor)(channels, using=using)


def format_cursor(positions: Mapping[Channel, int]) -> str:
    return ",".join([f"{channel.quoted}={seq}" for channel, seq in positions.items()])


def parse_cursor(text: str, channels: Sequence[Channel]) -> dict[Channel, int]:
    """The positions that `text` gives for these channels. A bare number serves a single channel."""
    if len(text) > MAX_CURSOR_LENGTH:
        raise InvalidCursor(f"A cursor has at most {MAX_CURSOR_LENGTH:,} characters.")
    if not (text := text.strip()):
        return {}
    if _is_number(text):
        if len(channels) > 1:
            raise InvalidCursor("The cursor is a bare number, but the token has several channels.")
        return {channels[0]: int(text)}
    positions: dict[str, int] = {}
    for part in text.split(","):
        quoted, _, number = part.strip().rpartition("=")
        if not quoted or not _is_number(number) or (name := unquote(quoted)) in positions:
            raise InvalidCursor('A cursor names each channel once, with its number: "orders:7=12,news=3".')
        positions[name] = int(number)
    return {channel: positions[channel.name] for channel in channels if channel.name in positions}
