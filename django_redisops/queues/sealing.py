"""Checking, encoding and routing a push before any of it is stored."""

import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from django_redisops.conf import seconds_or_zero, whole_number
from django_redisops.core import payloads
from django_redisops.queues.messages import Envelope, Push
from django_redisops.queues.policy import MAX_PRIORITY
from django_redisops.queues.routing import Router

MAX_KEY_LENGTH = 2000


def seal(
    router: Router, payload: Any, delay: Any, priority: Any, dedupe: Any, debounce: Any, shard_key: Any
) -> Envelope:
    body = payloads.dumps(payload)
    delay_us = round(seconds_or_zero(delay, "delay") * 1e6) if delay else 0
    priority = _priority(priority) if priority else 0
    if priority and router.ordered:
        raise ValueError("Messages of an ordered queue have no priority.")
    if dedupe is not None:
        if debounce is not None:
            raise ValueError("A push takes dedupe or debounce, not both.")
        dedupe = key_text(dedupe, "dedupe")
    elif debounce is not None:
        debounce = key_text(debounce, "debounce")
    if shard_key is not None:
        shard_key = key_text(shard_key, "shard_key")
    shard = router.shard(payload, shard_key, dedupe or debounce)
    return Envelope(body, shard, delay_us, priority, dedupe, debounce, shard_key)


def seal_many(router: Router, items: Iterable[Any], common: Push) -> list[Envelope]:
    if isinstance(items, str | bytes | Mapping):
        raise TypeError(f"push_many takes a list of payloads, not one {type(items).__name__}.")
    envelopes = []
    for item in items:
        payload, each = (item.payload, item) if isinstance(item, Push) else (item, common)
        envelopes.append(
            seal(router, payload, each.delay, each.priority, each.dedupe, each.debounce, each.shard_key)
        )
    return envelopes


def _priority(value: object) -> int:
    if (priority := whole_number(value, "priority", least=-MAX_PRIORITY)) > MAX_PRIORITY:
        raise ValueError(f"priority must be at most {MAX_PRIORITY:,}; got {value!r}.")
    return int(priority)


def key_text(value: object, name: str) -> str:
    # True is refused: as a key, it would make twins of all messages.
    if isinstance(value, bool) or not isinstance(value, str | int | uuid.UUID):
        raise TypeError(f"{name} must be a string, a whole number or a UUID; got {type(value).__name__}.")
    if not 0 < len(text := str(value)) <= MAX_KEY_LENGTH:
        raise ValueError(f"{name} must have 1 to {MAX_KEY_LENGTH:,} characters; got {len(text):,}.")
    return text
