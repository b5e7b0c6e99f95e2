"""The threads that write visits: one, and during a backlog enough to keep Redis and SQL busy at once."""

from django.db import connections, router

from django_redisops.queues import consumers, queue_stats
from django_redisops.queues.consumer import Consumer
from django_redisops.visits.conf import visit_field
from django_redisops.visits.pending import BATCH_SIZE, ROLE, queue
from django_redisops.workers import Role

RESERVES = 3


class Reserve(Consumer):
    """Without a backlog, more threads would only make more statements, of fewer visits each."""

    _needed = False

    def work(self, limit: int) -> int:
        # With --once it stays to the end, for the follow-ups that waited for its last batch.
        self._needed = (self._needed and self.once) or queue_stats(queue).ready > BATCH_SIZE
        if self._needed:
            return super().work(limit)
        self.hand_back()
        return 0

    def idle_seconds(self) -> float:
        return self.poll_interval


def drainers() -> list[Role]:
    (first,) = consumers(role=ROLE)
    if connections[router.db_for_write(visit_field().model)].in_atomic_block:
        return [first]  # Other threads would not see the users that this transaction made, as in a TestCase.
    return [first, *(Reserve([queue], ROLE, first.gate, None) for _ in range(RESERVES))]
