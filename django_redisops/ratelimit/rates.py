"""Rates as people write them."""

import functools
import re
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from django_redisops.conf import seconds, whole_number

MAX_COUNT = 10**15  # Lua's numbers are exact up to here.
MAX_PERIOD_MS = 3660 * 86_400_000
MAX_RATES = 32
MAX_TEXT_LENGTH = 1000

_UNIT_MS = {
    spelling: milliseconds
    for spellings, milliseconds in {
        "ms millisecond milliseconds": 1,
        "s sec secs second seconds": 1000,
        "m min mins minute minutes": 60_000,
        "h hr hrs hour hours": 3_600_000,
        "d day days": 86_400_000,
        "w week weeks": 604_800_000,
    }.items()
    for spelling in spellings.split()
}
_RATE = re.compile(
    r"(?P<count>[0-9]+|[0-9]{1,3}(?:[,_][0-9]{3})+) ?(?:r|req|requests?)? ?(?:/|per ) ?"
    r"(?P<multiple>[0-9]+(?:\.[0-9]+)?)? ?(?P<unit>[a-z]*)"
)
# A comma between digits groups thousands.
_SEPARATOR = re.compile(r";|(?<![0-9]),|,(?![0-9])| and ")


class Rate(NamedTuple):
    limit: int
    period_ms: int


def parse_rates(given: object) -> tuple[Rate, ...]:
    """A rate such as "5/m" or `(5, 60)`, several in one string, or a list of them."""
    if isinstance(given, str):
        rates = _parse_text(given)
    elif isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[0], int):
        rates = (_parse_pair(*given),)
    elif isinstance(given, list | tuple) and given:
        rates = tuple(rate for item in given for rate in parse_rates(item))
    else:
        raise _not_a_rate(given)
    if len(rates) > MAX_RATES:
        raise ValueError(f"A limit can have at most {MAX_RATES} rates; got {len(rates)}.")
    return rates


@functools.lru_cache(maxsize=1024)
def _parse_text(text: str) -> tuple[Rate, ...]:
    if len(text) > MAX_TEXT_LENGTH:
        raise _not_a_rate(text[:40] + "...")
    rates = []
    for part in _SEPARATOR.split(" ".join(text.lower().split()).rstrip(",;")):
        found = _RATE.fullmatch(part.strip())
        unit = found and _UNIT_MS.get(found["unit"] or ("s" if found["multiple"] else ""))
        if not found or not unit:
            raise _not_a_rate(text)
        period = round(Decimal(found["multiple"] or 1) * unit)
        rates.append(_checked(int(found["count"].replace(",", "")), period, text))
    return tuple(rates)


def _parse_pair(count: int, period: float | timedelta) -> Rate:
    period_ms = round(seconds(period, "A rate's period") * 1000)
    return _checked(whole_number(count, "A rate's count", least=0), period_ms, (count, period))


def _checked(count: int, period_ms: int, given: object) -> Rate:
    if count > MAX_COUNT or not 1 <= period_ms <= MAX_PERIOD_MS:
        raise ValueError(f"{given!r} is out of range: a rate allows up to 10**15 in 1 ms to 10 years.")
    return Rate(count, period_ms)


def _not_a_rate(given: object) -> ValueError:
    return ValueError(
        f'{given!r} is not a rate. Write "5/m", "5 per minute" or "100/5m", with the unit s, m, h, d or w.'
    )
