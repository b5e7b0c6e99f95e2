"""Signed permission to read named channels for a short time."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.core import signing
from django.db import connections

from django_redisops.conf import Duration
from django_redisops.exceptions import RedisOpsError
from django_redisops.realtime.conf import options, token_lifetime
from django_redisops.realtime.names import channels_named, database

MAX_TOKEN_LENGTH = 16_000


class InvalidToken(RedisOpsError):
    """The token is missing, altered, expired or made by another site."""


@dataclass(frozen=True, slots=True)
class Grant:
    user_id: str | None
    channels: tuple[str, ...]
    using: str
    expires_at: float  # Seconds since 1970.


def _signer() -> signing.Signer:
    # With a dot, a token needs no escaping in a URL, a header or a WebSocket subprotocol.
    return signing.Signer(salt="django_redisops.realtime.token.1", sep=".")


def token(
    user: Any, channels: str | Iterable[str], *, lifetime: Duration | None = None, using: str | None = None
) -> str:
    """Let the bearer read these channels. Whether `user` may do so is for the caller to decide first."""
    if user is not None and not hasattr(user, "pk"):
        raise TypeError(
            f"realtime.token takes a user, or None, and then channels; got {type(user).__name__}."
        )
    seconds = options.REALTIME_TOKEN_LIFETIME if lifetime is None else token_lifetime(lifetime, "lifetime")
    claims = {
        "u": None if user is None or user.pk is None else str(user.pk),
        "c": [channel.name for channel in channels_named(channels)],
        "d": database(using),
        "e": round(time.time() + seconds, 3),
    }
    return _signer().sign_object(claims, compress=True)


def read_token(text: str) -> Grant:
    if not (text := text.strip()):
        raise InvalidToken("A token is needed. Make one with realtime.token(), and send it as ?token=.")
    if len(text) > MAX_TOKEN_LENGTH or not text.isascii():
        raise InvalidToken("The token is not valid.")
    try:
        claims = _signer().unsign_object(text)
    except signing.BadSignature:
        raise InvalidToken("The token is not valid.") from None
    if claims["e"] <= time.time():
        raise InvalidToken("The token has expired.")
    if claims["d"] not in connections.settings:
        raise InvalidToken("The token is for a database that this server lacks.")
    return Grant(claims["u"], tuple(claims["c"]), claims["d"], claims["e"])
