"""The SQL of counters and numbered events."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from django_redisops.core import sql
from django_redisops.realtime import notifications
from django_redisops.realtime.names import Channel

T = TypeVar("T")

CHANNELS = "redisops_realtime_channel"
EVENTS = "redisops_realtime_event"
PAGE_EVENTS = 500
PAGE_BYTES = 64 * 1024
CHANNELS_PER_STATEMENT = 200

# One statement, so that the head and the events come from one snapshot.
_PAGE = (
    f"SELECT c.head, e.seq, e.name, e.data FROM {CHANNELS} c LEFT JOIN ("
    f"SELECT seq, name, data, SUM(size) OVER (ORDER BY seq) - size AS bytes_before FROM {EVENTS}"
    f" WHERE channel = %s AND seq > %s AND seq <= %s) e ON e.bytes_before < {PAGE_BYTES}"
    " WHERE c.digest = %s ORDER BY e.seq"
)


class Draft(NamedTuple):
    """An event without a number. Its name and data are JSON."""

    channel: Channel
    name: str
    data: str


def append(using: str, drafts: Sequence[Draft]) -> list[int]:
    """Number and store events in the caller's transaction, which then holds their channels' locks."""
    counts = Counter([draft.channel for draft in drafts])
    latest = {}
    for channels in _slices(sorted(counts)):
        new_heads = advance(using, {channel: counts[channel] for channel in channels})
        notifications.enqueue(using, new_heads)
        latest.update(new_heads)
    numbers, rows = [], []
    for channel, name, data in drafts:
        counts[channel] -= 1
        numbers.append(latest[channel.digest] - counts[channel])
        rows.append((channel.digest, numbers[-1], name, data, len(name) + len(data)))
    into = f"{EVENTS} (channel, seq, name, data, size, at_us)"
    sql.insert_rows(using, into, f"(%s,%s,%s,%s,%s,{sql.now_us(using)})", rows)
    return numbers


def advance(using: str, counts: Mapping[Channel, int]) -> dict[str, int]:
    """Lock the counters in the order given, add to them, and return the new heads by digest."""
    insert = f"INSERT INTO {CHANNELS} (digest, name, head) VALUES {','.join(['(%s,%s,%s)'] * len(counts))}"
    params = [value for channel, count in counts.items() for value in (channel.digest, channel.quoted, count)]
    if sql.vendor(using) == "mysql":
        sql.execute(using, f"{insert} ON DUPLICATE KEY UPDATE head = head + VALUES(head)", params)
        return heads(using, [channel.digest for channel in counts], lock=sql.for_update(using))
    upsert = f"{insert} ON CONFLICT (digest) DO UPDATE SET head = {CHANNELS}.head + excluded.head"
    return dict(sql.fetch(using, f"{upsert} RETURNING digest, head", params))


def heads(using: str, digests: Sequence[str], lock: str = "") -> dict[str, int]:
    """Each channel's latest number, which is 0 before its first event."""
    found = dict.fromkeys(digests, 0)
    for some in _slices(digests):
        query = f"SELECT digest, head FROM {CHANNELS} WHERE digest IN ({','.join(['%s'] * len(some))}) {lock}"
        found.update(sql.fetch(using, query, some))
    return found


def page(using: str, digest: str, after: int) -> tuple[int, list[tuple[str, str]]]:
    """The channel's head, and the name and data of the events that follow `after` without a gap."""
    # Pages end on round numbers, so that clients which resume from different cursors fall into step.
    last = after - after % PAGE_EVENTS + PAGE_EVENTS
    rows = sql.fetch(using, _PAGE, [digest, after, last, digest])
    events = [(row[2], row[3]) for expected, row in enumerate(rows, after + 1) if row[1] == expected]
    return rows[0][0] if rows else 0, events


def _slices(items: Sequence[T]) -> Iterator[Sequence[T]]:
    step = CHANNELS_PER_STATEMENT
    return (items[start : start + step] for start in range(0, len(items), step))
