"""Who waits for what: a hub's clients, grouped by channel and cursor. There is no I/O here."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from django_redisops.realtime import messages
from django_redisops.realtime.messages import Parcel
from django_redisops.realtime.names import Channel

RECENT_BYTES = 8 * 1024 * 1024

Receiver = Callable[[Parcel], None]


@dataclass(slots=True, eq=False)
class Room:
    """The clients of one channel."""

    channel: Channel
    head: int | None = None  # As last heard. It decides only when SQL is asked, never what is sent.
    clients: int = 0
    waiting: dict[int, set[Receiver]] = field(default_factory=dict)  # By cursor.


class Audience:
    """A client asks for one parcel of a channel at a time, so a slow one falls behind in SQL, not here."""

    def __init__(self, on_work: Callable[[], None]) -> None:
        self.rooms: dict[str, Room] = {}
        self.unchecked: set[str] = set()  # The digests of rooms whose head has never been read.
        self._on_work = on_work
        self._due: dict[tuple[Room, int], None] = {}
        # For clients that were still busy with the parcel before.
        self._recent: OrderedDict[tuple[Room, int], Parcel] = OrderedDict()
        self._recent_bytes = 0

    def join(self, channel: Channel) -> Room:
        if (room := self.rooms.get(channel.digest)) is None:
            room = self.rooms[channel.digest] = Room(channel)
            self.unchecked.add(channel.digest)
            self._on_work()
        room.clients += 1
        return room

    def leave(self, room: Room, cursor: int, receiver: Receiver) -> None:
        if group := room.waiting.get(cursor):
            group.discard(receiver)
            if not group:
                del room.waiting[cursor]
        room.clients -= 1
        if not room.clients:
            del self.rooms[room.channel.digest]

    def ask(self, room: Room, cursor: int, receiver: Receiver) -> None:
        """Call `receiver` once, with what follows `cursor`, when there is something."""
        if parcel := self._recent.get((room, cursor)):
            receiver(parcel)
        elif group := room.waiting.get(cursor):
            group.add(receiver)
        else:
            room.waiting[cursor] = {receiver}
            self._review(room, cursor)

    def hear(self, digest: str, head: int) -> None:
        if (room := self.rooms.get(digest)) and (room.head is None or head > room.head):
            self._move(room, head)

    def learn(self, room: Room, head: int, heard_before: int | None) -> None:
        """Take a head from SQL. A notification that came while the query ran may be newer."""
        if room.head is not None and room.head != heard_before:
            head = max(head, room.head)
        if head != room.head:
            self._move(room, head)

    def due(self, limit: int) -> list[tuple[Room, int]]:
        """The groups that have waited longest for a query. Each stays due until it is served."""
        if len(self._due) > limit:
            self._on_work()
        groups = []
        for room, cursor in list(itertools.islice(self._due, limit)):
            if cursor in room.waiting and cursor != room.head:
                groups.append((room, cursor))
            else:
                del self._due[room, cursor]
        return groups

    def serve(self, room: Room, cursor: int, head: int, rows: Sequence[tuple[str, str]]) -> None:
        """Hand a group what SQL has after its cursor."""
        del self._due[room, cursor]
        if rows:
            parcel = messages.events(room.channel, cursor, rows)
            if room.clients > 1:
                self._remember(room, cursor, parcel)
        elif head != cursor:
            parcel = messages.reset(room.channel, head)
        else:
            self._review(room, cursor)
            return
        for receiver in room.waiting.pop(cursor, ()):
            receiver(parcel)

    def forget_recent(self) -> None:
        self._recent.clear()
        self._recent_bytes = 0

    def _move(self, room: Room, head: int) -> None:
        room.head = head
        for cursor in room.waiting:
            self._review(room, cursor)

    def _review(self, room: Room, cursor: int) -> None:
        if room.head is not None and room.head != cursor:
            self._due[room, cursor] = None
            self._on_work()

    def _remember(self, room: Room, cursor: int, parcel: Parcel) -> None:
        self._recent[room, cursor] = parcel
        self._recent_bytes += sum(map(len, parcel.messages))
        while self._recent_bytes > RECENT_BYTES:
            self._recent_bytes -= sum(map(len, self._recent.popitem(last=False)[1].messages))
