"""JSON for everything this package stores on a user's behalf."""

import datetime
import decimal
import json
import uuid
from typing import Any

import msgspec
from django.utils.duration import duration_iso_string
from django.utils.functional import Promise

from django_redisops.exceptions import InvalidPayload

MAX_PAYLOAD_BYTES = 8 * 1024 * 1024


_PRINTABLE = (decimal.Decimal, uuid.UUID, Promise)
_MOMENTS = (datetime.date, datetime.time)


def _as_text(value: object) -> str:
    if isinstance(value, _PRINTABLE):
        return str(value)
    if isinstance(value, _MOMENTS):
        return value.isoformat()  # Django's own encoder cuts times to milliseconds.
    if isinstance(value, datetime.timedelta):
        return duration_iso_string(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


# JSONEncoder builds this anew for each value, which takes longer than encoding a small one. Without
# markers for cycles it keeps no state, and a cycle is a RecursionError. msgspec's encoder is quicker
# still, but would silently store NaN as null and bytes as text.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, _as_text, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, False
)
_decode = msgspec.json.Decoder().decode


def dumps(value: object) -> str:
    """One line of ASCII, which every database and stream stores as it is."""
    try:
        encoded = "".join(_encode(value, 0))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidPayload(f"The payload is not JSON: {error}.") from None
    if len(encoded) > MAX_PAYLOAD_BYTES:
        raise InvalidPayload(
            f"The payload is too large: {len(encoded):,} bytes as JSON; the limit is {MAX_PAYLOAD_BYTES:,}."
        )
    return encoded


def loads(encoded: str | bytes, *, allow_nan: bool = True) -> Any:
    try:
        return _decode(encoded)
    except ValueError:  # msgspec refuses half a surrogate pair, which users' text can hold, and NaN.
        text = encoded if isinstance(encoded, str) else encoded.decode()
        return json.loads(text, parse_constant=float if allow_nan else int)
