"""Telling hubs how far channels have come: an outbox row, then an entry in a short Redis Stream.

A notification is a hint. It may be late, lost or wrong, and a hub believes only SQL.
"""

from collections.abc import Mapping
from typing import TypedDict

import msgspec

from django_redisops import outbox
from django_redisops.core import (
    Blocking,
    Command,
    Op,
    Pipeline,
    key_part,
    key_prefix,
    payloads,
    raise_first_error,
    redis_is_configured,
    sql,
)
from django_redisops.core.wakeup import wake_on_commit
from django_redisops.outbox import writing

KIND = "realtime"
DESTINATION = f"{KIND}:hubs"
STREAM_ENTRIES = 1000
STREAM_SECONDS = 3600
CHANNELS_PER_ENTRY = 200
ENTRIES_PER_READ = 50
BLOCK_SECONDS = 5
START = b"0"

# The row that `enqueue` writes, as part of a PostgreSQL statement that has `counted (digest, head)`.
ENQUEUE_COUNTED = (
    f"INSERT INTO {writing.TABLE} (destination, lane, part, topic, event_key, data, at)"
    f" SELECT '{DESTINATION}', '{DESTINATION}', {writing.partition_of(KIND)}, '{KIND}', '',"
    """ '{"heads":{"' || digest || '":' || head || '}}', STATEMENT_TIMESTAMP() FROM counted"""
)


class _Notice(TypedDict):
    heads: dict[str, int]


_read_notice = msgspec.json.Decoder(_Notice).decode


def stream_key(using: str) -> str:
    return f"{key_prefix()}realtime:{{{key_part(using)}}}"


def enqueue(using: str, heads: Mapping[str, int]) -> None:
    if redis_is_configured():
        outbox.enqueue(DESTINATION, KIND, {"heads": heads}, using=using)


def wake_relay(using: str) -> None:
    wake_on_commit(writing.wake_topic(KIND), using)


class Notifier(outbox.Destination):
    keeps_order = False

    def deliver(self, batch: outbox.Batch) -> None:
        if not redis_is_configured():
            return
        latest: dict[str, int] = {}
        for message in batch.messages:
            try:
                latest.update(_read_notice(message.data)["heads"])
            except msgspec.DecodeError as error:
                batch.rejected[message.id] = error
        key, commands = stream_key(self.using), []
        for heads in sql.chunks(list(latest.items()), CHANNELS_PER_ENTRY):
            entry = payloads.dumps(dict(heads))
            trim = ("MAXLEN", "~", STREAM_ENTRIES)
            commands.append(Command("XADD", key, *trim, "*", "heads", entry, repeatable=True))
        commands.append(Command("EXPIRE", key, STREAM_SECONDS, repeatable=True))
        raise_first_error(Pipeline(commands).perform())


def reading(using: str, place: bytes) -> Op[tuple[bytes, list[tuple[str, int]]]]:
    """Wait for entries after `place`. The result is the new place, and pairs of digest and head."""
    limits = ("COUNT", ENTRIES_PER_READ, "BLOCK", BLOCK_SECONDS * 1000)
    read = Command("XREAD", *limits, "STREAMS", stream_key(using), place, repeatable=True)
    if not (streams := (yield Blocking(read, BLOCK_SECONDS))):
        return place, []
    entries = streams[0][1]
    return entries[-1][0], [pair for _, fields in entries for pair in payloads.loads(fields[1]).items()]
