"""Keeping a flood of requests from becoming a flood of log lines."""

import math
from collections.abc import Hashable
from time import monotonic

from django_redisops.conf import derived

MAX_TOPICS = 10_000


@derived
def _quiet_until() -> dict[Hashable, float]:
    return {}


def is_news(topic: Hashable, seconds: float = math.inf) -> bool:
    """True the first time, and then again once `seconds` have passed."""
    topics, now = _quiet_until(), monotonic()
    if now < topics.get(topic, 0):
        return False
    if len(topics) >= MAX_TOPICS:
        for passing in [topic for topic, until in topics.copy().items() if until != math.inf]:
            topics.pop(passing, None)
    topics[topic] = now + seconds
    return True
