"""Shovelling messages to other queues, stores and servers."""

import dataclasses
import itertools
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any

from django_redisops.core import get_server, run
from django_redisops.queues import moving_delayed
from django_redisops.queues.batch import new_token
from django_redisops.queues.failures import fail, summarise
from django_redisops.queues.feed import GROWTH, TARGET_BATCH_BYTES
from django_redisops.queues.messages import Change, Envelope, Message, State
from django_redisops.queues.moving_addresses import are_the_same, describe, resolve
from django_redisops.queues.queue import Queue
from django_redisops.queues.sealing import seal_many
from django_redisops.queues.sql_rows import wake_topic
from django_redisops.queues.store import CHUNK, Store
from django_redisops.workers import Role

logger = logging.getLogger("django_redisops.queues")

REDIS_POLL_SECONDS = 0.05
ROUND_SECONDS = 1


@dataclasses.dataclass(slots=True)
class Parcel:
    """One shard's messages in transit. It outlives an error, so that no target gets it twice."""

    messages: list[Message]
    token: int | None  # None for delayed messages, which are not leased.
    due_at: list[float]  # On the monotonic clock.
    accepted: list[Message] = dataclasses.field(default_factory=list)
    refused: list[Change] = dataclasses.field(default_factory=list)
    deliveries: deque[tuple[Store, list[tuple[Envelope, float]]]] = dataclasses.field(default_factory=deque)


class Mover(Role):
    """Gives every message of `source` to each of `targets`. docs/moving.md explains their addresses."""

    role = "move"
    batch_size = CHUNK

    def __init__(self, source: str, targets: Sequence[str]) -> None:
        self.source = resolve(source.strip(), "The source")
        # Oldest first, so that the targets receive them in the order in which they were pushed.
        self.source.policy = dataclasses.replace(self.source.policy, lifo=False)
        self.targets: list[Queue] = []
        self.stores = self.source.stores()
        for number, address in enumerate(targets, 1):
            self._add_target(resolve(address.strip(), f"Target {number}", self.source.name))
        if not self.targets:
            raise ValueError("A move needs a target.")
        for store in (*self.stores, *[target.store_for(None) for target in self.targets]):
            if store.policy.store == "redis" and store.server is None:
                get_server()  # Fails now if there is none.
        if self.source.policy.store == "sql":
            self.wake_topics = [wake_topic(self.source.name)]
        else:
            self.poll_interval = REDIS_POLL_SECONDS
        self.keep_alive_interval = self.source.policy.lease / 4
        self.moved = self.refused = 0
        self.left_waiting = 0  # Refused in the latest round, and not yet due.
        self.refusal = ""  # The latest reason.
        self._parcel: Parcel | None = None
        self._round: Iterator[Parcel] = iter(())
        self._size = self._limit = 1

    def _add_target(self, target: Queue) -> None:
        store = target.store_for(None)
        if are_the_same(self.source.store_for(None), store):
            raise ValueError(f"The source and the target {describe(store)} are the same queue.")
        if not any(are_the_same(other.store_for(None), store) for other in self.targets):
            self.targets.append(target)
        self.stores[1:] = [other for other in self.stores[1:] if not are_the_same(other, store)]

    def describe(self) -> dict[str, Any]:
        targets = [describe(target.store_for(None)) for target in self.targets]
        served = [self.source.name] if self.stores[0].server is None else []
        return {"source": describe(self.stores[0]), "targets": targets, "queues": served}

    def work(self, limit: int) -> int:
        self._limit = limit
        if self._parcel is None:
            if (parcel := next(self._round, None)) is None:
                self._round = self._go_round()
                if (parcel := next(self._round, None)) is None:
                    self._size = 1
                    return 0
            self._parcel = parcel
        parcel = self._parcel
        self._deliver(parcel)
        self._remove(parcel)
        self._parcel = None
        return len(parcel.messages)

    def _go_round(self) -> Iterator[Parcel]:
        self.left_waiting = 0
        for store in self.stores:
            survey = store.survey(shards := store.shards())
            for shard in survey.ready if survey.next_due is None else shards:
                yield from self._take_shard(store, shard)

    def _take_shard(self, store: Store, shard: int) -> Iterator[Parcel]:
        until = monotonic() + ROUND_SECONDS  # A shard that never runs dry must not starve the others.
        # In this order, a debounced message cannot arrive after its newer twin and replace it.
        for parcel in itertools.chain(
            self._take_waiting(store, shard, State.RETRYING),
            self._take_ready(store, shard),
            self._take_waiting(store, shard, State.DELAYED),
        ):
            yield parcel
            if monotonic() > until:
                return

    def _take_ready(self, store: Store, shard: int) -> Iterator[Parcel]:
        while messages := store.claim(shard, self._amount(), token := new_token()):
            yield self._pack(Parcel(messages, token, [0.0] * len(messages)))

    def _take_waiting(self, store: Store, shard: int, state: State) -> Iterator[Parcel]:
        skipped = 0
        # In a target, nothing would keep the rest of an ordered shard behind its retrying head.
        at_once = state == State.RETRYING and store.policy.ordered
        while found := moving_delayed.peek(store, shard, state, skipped, self._amount()):
            now = monotonic()
            due_at = [0.0 if at_once else now + left for _, left in found]
            parcel = self._pack(Parcel([message for message, _ in found], None, due_at))
            skipped += len(parcel.refused)
            self.left_waiting += len(parcel.refused)
            if parcel.accepted:
                yield parcel

    def _amount(self) -> int:
        return min(self._size, self._limit)

    def _pack(self, parcel: Parcel) -> Parcel:
        """Seal each message for every target first, so that one which any refuses goes to none."""
        parcel.deliveries.extend((target.store_for(None), []) for target in self.targets)
        for message, due_at in zip(parcel.messages, parcel.due_at, strict=True):
            try:
                push = message.as_push()
                sealed = [seal_many(target.router, [push], push)[0] for target in self.targets]
            except Exception as error:  # A router can be a user's function.
                self.refusal = f"Not moved: {summarise(error)}"
                parcel.refused.append(fail(message, self.refusal, "", final=True))
                continue
            parcel.accepted.append(message)
            for (_, envelopes), envelope in zip(parcel.deliveries, sealed, strict=True):
                envelopes.append((envelope, due_at))
        count, size = len(parcel.messages), sum(len(message.body) for message in parcel.messages)
        self._size = max(1, min(CHUNK, count * GROWTH, count * TARGET_BATCH_BYTES // (size + 1)))
        return parcel

    def _deliver(self, parcel: Parcel) -> None:
        while parcel.accepted and parcel.deliveries:
            (store, sealed), now = parcel.deliveries[0], monotonic()
            envelopes = [
                envelope._replace(delay_us=int((due_at - now) * 1e6)) if due_at > now else envelope
                for envelope, due_at in sealed
            ]
            run(store.push_many(envelopes), store.server)
            parcel.deliveries.popleft()

    def _remove(self, parcel: Parcel) -> None:
        store = parcel.messages[0].store
        if parcel.token is None:
            moving_delayed.withdraw(store, parcel.accepted)
        else:
            store.settle(parcel.accepted, parcel.refused, parcel.token)
            if parcel.refused:
                self.refused += len(parcel.refused)
                logger.error(
                    "%d messages of %r went to dead letters: %r",
                    len(parcel.refused),
                    store.name,
                    self.refusal,
                )
        self.moved += len(parcel.accepted)

    def keep_alive(self) -> None:
        if (parcel := self._parcel) and parcel.token:
            parcel.messages[0].store.renew(parcel.messages, parcel.token)

    def hand_back(self) -> None:
        parcel, self._parcel, self._round = self._parcel, None, iter(())
        if parcel and not parcel.deliveries:
            self._remove(parcel)
        elif parcel and parcel.token:
            returning = [Change(message, State.READY) for message in parcel.accepted]
            parcel.messages[0].store.settle([], returning + parcel.refused, parcel.token)
