"""Topics, their patterns, and the streams they go to."""

import functools
import re
from collections.abc import Callable

from django_redisops.conf import derived
from django_redisops.core import key_part, key_prefix
from django_redisops.outbox.conf import options

MAX_TOPIC_LENGTH = 200
STREAM = "stream"

_is_topic = re.compile(rf"[^\s*\x00-\x1f\x7f\ud800-\udfff]{{1,{MAX_TOPIC_LENGTH}}}").fullmatch
_ROW_ACTION = re.compile(r"(?<=.)\.(created|updated|deleted)$")


def clean_topic(topic: object) -> str:
    if not isinstance(topic, str):
        raise TypeError(f'A topic is a string such as "invoice.paid", not {type(topic).__name__}.')
    if not _is_topic(topic := topic.strip()):
        raise ValueError(
            f"A topic has 1 to {MAX_TOPIC_LENGTH} characters, without spaces, control characters or *; "
            f"got {topic[: MAX_TOPIC_LENGTH + 1]!r}."
        )
    return topic


def matches(pattern: str, topic: str) -> bool:
    """`*` stands for any run of characters, dots included."""
    first, *rest = pattern.split("*")
    if not rest:
        return topic == first
    if not topic.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        if (position := topic.find(piece, position)) < 0:
            return False
        position += len(piece)
    return topic.endswith(rest[-1], position)


@derived
def stream_router() -> Callable[[str], str]:
    """Gives a topic's destination, such as "stream:shop.order"."""

    @functools.lru_cache(maxsize=4096)
    def route(topic: str) -> str:
        named = (name for pattern, name in options.OUTBOX_STREAMS.items() if matches(pattern, topic))
        # A row's three topics share a stream, since order exists only within one.
        name = next(named, None) or _ROW_ACTION.sub("", topic)
        return f"{STREAM}:{key_part(name.lower())}"  # MySQL compares names without regard to case.

    return route


def kind_of(destination: str) -> str:
    return destination.partition(":")[0]


def destination_key(destination: str) -> str:
    return f"{key_prefix()}outbox:{{{destination.partition(':')[2]}}}"


def stream_key(topic: str) -> str:
    """The Redis key of the stream that carries this topic."""
    return destination_key(stream_router()(clean_topic(topic)))
