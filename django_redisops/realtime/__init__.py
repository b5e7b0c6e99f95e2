"""Events for browsers, in order and without gaps. See docs/realtime.md."""

from django_redisops.realtime.cursors import acursor, cursor
from django_redisops.realtime.deferring import number_deferred
from django_redisops.realtime.feeds import feed
from django_redisops.realtime.publishing import apublish, apublish_many, publish, publish_many
from django_redisops.realtime.sse import sse_view
from django_redisops.realtime.tokens import Grant, InvalidToken, read_token, token

__all__ = [
    "Grant",
    "InvalidToken",
    "acursor",
    "apublish",
    "apublish_many",
    "cursor",
    "feed",
    "number_deferred",
    "publish",
    "publish_many",
    "read_token",
    "sse_view",
    "token",
]
