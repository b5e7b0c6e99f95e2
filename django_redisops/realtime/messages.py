"""What a client is sent. Each message is one line of JSON, the same over SSE and WebSocket."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from django_redisops.core.payloads import dumps
from django_redisops.realtime.names import Channel


@dataclass(slots=True)
class Parcel:
    """Messages of one type. A parcel about a channel is shared by every client that is at its start."""

    type: str
    messages: list[str]
    channel: Channel | None = None
    end: int = 0  # The channel's cursor after the last message.
    encoded: bytes | None = None  # As SSE, once a client has needed that.


PING = Parcel("ping", ['{"type":"ping"}'])
EXPIRED = Parcel("expired", ['{"type":"expired"}'])


def ready(positions: Mapping[Channel, int], keepalive: float) -> Parcel:
    named = {channel.name: seq for channel, seq in positions.items()}
    return Parcel("ready", [dumps({"type": "ready", "positions": named, "keepalive": keepalive})])


def reset(channel: Channel, head: int) -> Parcel:
    return Parcel("reset", [dumps({"type": "reset", "channel": channel.name, "seq": head})], channel, head)


def events(channel: Channel, after: int, rows: Sequence[tuple[str, str]]) -> Parcel:
    start = f'{{"type":"event","channel":{dumps(channel.name)},"seq":'
    messages = [
        f'{start}{seq},"event":{name},"data":{data}}}' for seq, (name, data) in enumerate(rows, after + 1)
    ]
    return Parcel("event", messages, channel, after + len(rows))
