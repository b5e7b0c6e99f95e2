"""How the Redis store names a shard's keys and writes a message's header."""

from typing import NamedTuple

from django_redisops.core import key_part, key_prefix
from django_redisops.queues.messages import Message
from django_redisops.queues.store import Store

NO_SLOT = "-"


class ShardKeys(NamedTuple):
    data: str
    ready: str
    delayed: str
    retrying: str
    running: str
    parked: str
    dead: str
    groups: str


def shard_keys(name: str, shard: int) -> ShardKeys:
    base = f"{key_prefix()}{{queue:{key_part(name)}|{shard}}}"
    return ShardKeys(*[f"{base}:{field}" for field in ShardKeys._fields])


def names_key() -> str:
    return f"{key_prefix()}{{queues}}:names"


def write_header(message: Message) -> str:
    """Without the place, which scripts put in front."""
    extra = message.extra if isinstance(message.extra, str) else message.extra.decode()
    slot = message.slot or NO_SLOT
    return f"{message.priority} {message.rescues} {slot} {message.failures} {message.crashes} {extra}"


def read_message(store: Store, shard: int, number: int, header: bytes, body: bytes) -> Message:
    try:
        _, priority, rescues, slot, failures, crashes, extra = header.decode().split(" ", 6)
        slot = "" if slot == NO_SLOT else slot
        return Message(
            store, number, shard, int(priority), int(failures), int(rescues), int(crashes), extra, body, slot
        )
    except ValueError:  # A damaged header must not cost the payload, or stop the queue.
        return Message(store, number, shard, 0, 0, 0, 0, "", body)
