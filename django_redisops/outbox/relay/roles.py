"""Relays in a worker, and in the caller's own thread."""

from collections.abc import Sequence
from time import monotonic
from typing import Any

from django.db import connections

from django_redisops.outbox.aliases import databases
from django_redisops.outbox.destinations import kinds
from django_redisops.outbox.relay.relay import LEASE_SECONDS, Relay
from django_redisops.outbox.writing import wake_topic
from django_redisops.workers import Role

TAKEOVER_SECONDS = LEASE_SECONDS + 5
TAKEOVER_POLL_SECONDS = 0.1


class RelayRole(Role):
    role = "outbox"

    def __init__(self, relays: Sequence[Relay]) -> None:
        self.relays = relays
        self.wake_topics = [wake_topic(relay.kind) for relay in relays]

    def work(self, limit: int) -> int:
        give_up_at = monotonic() + TAKEOVER_SECONDS
        while not (count := _first_batch(self.relays, limit)) and self.once and not self.interrupted:
            # What is due may sit under the lease of a relay that died.
            if monotonic() > give_up_at or not any(relay.others_have_work() for relay in self.relays):
                break
            self.bell.wait(TAKEOVER_POLL_SECONDS)
        return count

    def idle_seconds(self) -> float:
        return min(self.poll_interval, *(relay.next_work_at - monotonic() for relay in self.relays))

    def hand_back(self) -> None:
        for relay in self.relays:
            relay.hand_back()


def relay_roles(*, once: bool = False, **options: Any) -> list[RelayRole]:
    """A thread for each database and kind of destination, so that one that hangs delays no other."""
    if busy := [using for using in connections if _in_transaction(using)]:
        raise ValueError(
            f"The relay cannot run inside a transaction (database {busy[0]!r}): it would send rows that may "
            "yet be rolled back. In a test, call django_redisops.testing.drain()."
        )
    relays = [Relay(using, kind) for using in connections for kind in kinds]
    return [RelayRole(relays)] if once else [RelayRole([relay]) for relay in relays]


def relay_due(using: str | None = None) -> int:
    """Relay what is due, in this thread and its transaction, and return how many rows.

    This is for tests. A destination that fails is logged, and its rows wait.
    """
    relays = [Relay(alias, kind) for alias in ([using] if using else databases()) for kind in kinds]
    total = 0
    try:
        while count := _first_batch(relays, RelayRole.batch_size):
            total += count
    finally:
        for relay in relays:
            if not connections[relay.using].needs_rollback:
                relay.hand_back()
    return total


def _first_batch(relays: Sequence[Relay], limit: int) -> int:
    return next((count for relay in relays if (count := relay.work(limit))), 0)


def _in_transaction(using: str) -> bool:
    connection = connections[using]
    return connection.in_atomic_block or not (connection.connection is None or connection.autocommit)
