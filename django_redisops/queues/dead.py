"""Dead letters: reading, grouping, retrying, discarding and pruning them."""

import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django_redisops.conf import whole_number
from django_redisops.core import payloads
from django_redisops.queues.queue import Queue
from django_redisops.queues.store import CHUNK, Address, Grave, Graveyard, Store

SWEEP = 100_000


@dataclass(frozen=True, slots=True)
class Failure:
    attempt: int
    at: datetime
    error: str
    traceback: str


@dataclass(frozen=True, slots=True)
class DeadLetter:
    id: str
    queue: str
    died_at: datetime
    group: str
    error: str
    failures: list[Failure]  # The latest ten, oldest first.
    body: str  # The payload as stored, which may be what is wrong with it.

    @property
    def payload(self) -> Any:
        return payloads.loads(self.body)


@dataclass(frozen=True, slots=True)
class ErrorGroup:
    group: str
    count: int
    latest: DeadLetter


class DeadLetters:
    """One queue's dead letters. A `group` is the name of errors that differ only in their numbers."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue

    def count(self) -> int:
        return sum(store.dead.count() for store in self.queue.stores())

    def page(self, *, group: str | None = None, offset: int = 0, limit: int = 50) -> list[DeadLetter]:
        """Newest first."""
        offset, limit = whole_number(offset, "offset", least=0), whole_number(limit, "limit")
        stores = self.queue.stores()
        skipped = offset if len(stores) == 1 else 0
        found = [
            (died, address, index)
            for index, store in enumerate(stores)
            for died, address in store.dead.find(_number(group), skipped, offset - skipped + limit)
        ]
        found = sorted(found, reverse=True)[offset - skipped :][:limit]
        graves = [
            grave
            for index, store in enumerate(stores)
            for grave in store.dead.read([address for _, address, at in found if at == index])
        ]
        graves.sort(key=lambda grave: (grave.died_us, grave.message.number), reverse=True)
        return [_letter(grave) for grave in graves]

    def get(self, message_id: str) -> DeadLetter | None:
        graves = [
            grave
            for store in self.queue.stores()
            for grave in store.dead.read(_addresses(store, [message_id]))
        ]
        return _letter(graves[0]) if graves else None

    def groups(self, limit: int = 50) -> list[ErrorGroup]:
        """The largest first."""
        limit = whole_number(limit, "limit")
        sizes: Counter[int] = Counter()
        stores = self.queue.stores()
        for store in stores:
            sizes.update(store.dead.groups(limit))
        largest = [group for group, _ in sizes.most_common(limit)]
        graves = [grave for store in stores for grave in store.dead.read(store.dead.newest(largest))]
        latest = {grave.group: _letter(grave) for grave in sorted(graves, key=lambda grave: grave.died_us)}
        return [
            ErrorGroup(latest[each].group, sizes[each], latest[each]) for each in largest if each in latest
        ]

    def retry(self, ids: Iterable[str] | None = None, *, group: str | None = None) -> int:
        """Queue these again with a fresh ladder, or a group, or with neither all. Returns how many."""
        return self._apply(lambda dead: dead.revive, ids, group)

    def discard(self, ids: Iterable[str] | None = None, *, group: str | None = None) -> int:
        return self._apply(lambda dead: dead.discard, ids, group)

    def prune(self) -> int:
        """Discard what exceeds the queue's `dead_max_age` and `dead_max_count`."""
        return sum(map(prune_store, self.queue.stores()))

    def _apply(
        self,
        action: Callable[[Graveyard], Callable[[Sequence[Address]], int]],
        ids: Iterable[str] | None,
        group: str | None,
    ) -> int:
        if ids is not None and group is not None:
            raise ValueError("Name messages or a group, not both.")
        named = None if ids is None else [ids] if isinstance(ids, str) else list(ids)
        total = 0
        for store in self.queue.stores():
            if named is not None:
                addresses: Iterable[Address] = _addresses(store, named)
            else:
                addresses = (address for _, address in _oldest(store, _number(group)))
            total += sum(map(action(store.dead), _chunks(addresses)))
        return total


def prune_store(store: Store) -> int:
    age, most = store.policy.dead_max_age, store.policy.dead_max_count
    if age is None and most is None:
        return 0
    cutoff = 0 if age is None else (time.time() - age) * 1e6
    pruned, size = 0, CHUNK
    while True:
        oldest = store.dead.find(None, 0, size, oldest_first=True)
        # Counted second: after another worker's pruning, an earlier count would condemn letters to be kept.
        excess = 0 if most is None else store.dead.count() - most
        doomed = [address for rank, (died, address) in enumerate(oldest) if rank < excess or died < cutoff]
        pruned += sum(map(store.dead.discard, _chunks(doomed)))
        if len(doomed) < size:
            return pruned
        size = SWEEP


def _oldest(store: Store, group: int | None) -> Iterator[tuple[int, Address]]:
    """For a caller that removes them as it goes. Later deaths are left, or a retry might never end."""
    for newest in store.dead.find(group, 0, 1):
        while True:
            found = [each for each in store.dead.find(group, 0, SWEEP, oldest_first=True) if each <= newest]
            yield from found
            if len(found) < SWEEP:
                break


def _chunks(addresses: Iterable[Address]) -> Iterator[list[Address]]:
    remaining = iter(addresses)
    while chunk := list(itertools.islice(remaining, CHUNK)):
        yield chunk


def _addresses(store: Store, ids: Iterable[str]) -> list[Address]:
    return [address for each in ids if (address := store.parse_id(str(each).strip()))]


def _number(group: str | None) -> int | None:
    if group is not None and not re.fullmatch(r"[0-9a-fA-F]{12}", group.strip()):
        raise ValueError(f"A group's name is 12 hexadecimal digits; got {group!r}.")
    return None if group is None else int(group, 16)


def _letter(grave: Grave) -> DeadLetter:
    message = grave.message
    failures = [
        Failure(each["attempt"], datetime.fromtimestamp(each["at"], UTC), each["error"], each["traceback"])
        for each in message.details.get("failures", [])
    ]
    body = message.body if isinstance(message.body, str) else message.body.decode(errors="replace")
    died_at = datetime.fromtimestamp(grave.died_us / 1e6, UTC)
    error = failures[-1].error if failures else ""
    return DeadLetter(message.id, message.queue, died_at, f"{grave.group:012x}", error, failures, body)
